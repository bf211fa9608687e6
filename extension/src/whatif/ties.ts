/** Moves the sizes that go along with the chosen ones, as compdbg/analysis/ties.py does. */

import type { Call, Scalars, Tie } from "../model/types";
import { equal } from "../shapes/evaluate";
import type { Scalar } from "../shapes/expr";

/** The ties that hold in a call. */
export function tiesAt(ties: readonly Tie[], call: Call): Tie[] {
  return ties.filter((tie) => {
    const [size, leader, plus] = [tie.size, tie.leader, tie.plus].map((name) => (name ? call.values.get(name) : 0n));
    if (tie.function !== call.function || typeof leader !== "bigint" || typeof plus !== "bigint") return false;
    return size === BigInt(tie.scale) * leader + plus + BigInt(tie.offset);
  });
}

/** The sizes that move along with the named ones. One that is named stays as it is, which undoes its tie. */
export function followed(ties: readonly Tie[], recorded: Scalars, named: Scalars): Map<string, Scalar> {
  const moved = new Map([...named].filter(([name, value]) => !equal(value, recorded.get(name))));
  const now = (name: string) => BigInt((moved.get(name) ?? recorded.get(name)) as bigint);
  const isOpen = (name: string) => !moved.has(name) && !named.has(name);
  const step = ({ size, leader, scale, offset, plus }: Tie): boolean => {
    const added = (plus ? now(plus) : 0n) + BigInt(offset);
    if (moved.has(size) && isOpen(leader)) {
      moved.set(leader, (now(size) > added ? now(size) - added : 0n) / BigInt(scale));
    } else if (isOpen(size) && (moved.has(leader) || moved.has(plus ?? ""))) {
      moved.set(size, BigInt(scale) * now(leader) + added);
    } else return false;
    return true;
  };
  // A sum waits for both of its parts, which other ties may still move.
  const ordered = ties.toSorted((a, b) => Number(Boolean(a.plus)) - Number(Boolean(b.plus)));
  while (ordered.some(step));
  return new Map([...moved].filter(([name]) => !named.has(name)));
}

/** The same point, without naming the sizes that would follow anyway. */
export function withoutFollowers(ties: readonly Tie[], recorded: Scalars, sizes: Scalars): Scalars {
  const bound = new Set(ties.map((tie) => tie.size));
  const free = new Map([...sizes].filter(([name]) => !bound.has(name)));
  const along = followed(ties, recorded, free);
  const follows = (name: string) => bound.has(name) && equal(sizes.get(name), along.get(name) ?? recorded.get(name));
  return new Map([...sizes].filter(([name]) => !follows(name)));
}

/** What a size is in terms of its leader. */
export function formulaOf({ leader, scale, offset, plus }: Tie): string {
  return [scale === 1 ? leader : `${scale} * ${leader}`, plus, offset].filter(Boolean).join(" + ");
}
