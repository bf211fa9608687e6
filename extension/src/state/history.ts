/** Back and forward through the places that the user has been. */

import { signal } from "@preact/signals";

const MAX_PLACES = 200;

export function createHistory<Place>(here: () => Place, go: (place: Place) => void) {
  const [past, future] = [signal<Place[]>([]), signal<Place[]>([])];
  let [walking, walked] = [false, false];

  function move(from: typeof past, to: typeof past): void {
    const place = from.value.at(-1);
    if (place === undefined) return;
    [from.value, to.value, walked] = [from.value.slice(0, -1), [...to.value, here()], false];
    go(place);
  }

  return {
    past,
    future,
    back: () => move(past, future),
    forward: () => move(future, past),
    /** A walk with the arrow keys is one step, however many rows it passes. */
    setWalking: (now: boolean) => void (walking = now),
    /** To be called before the place changes. */
    leave(): void {
      if (!(walking && walked)) past.value = [...past.value.slice(1 - MAX_PLACES), here()];
      [future.value, walked] = [[], walking];
    },
  };
}
