/** Eager against compiled time over one size, from the profiles that differ in it alone. */

import { groupBy } from "../memo";
import type { Profile } from "../model/types";
import { duration } from "../model/words";
import { useStore } from "../state/store";

const [WIDTH, HEIGHT, LEFT, BOTTOM, MARGIN] = [640, 170, 62, 24, 14];
const WORDS = { faster: "faster", slower: "slower", same: "no measurable difference", unknown: "unknown" };

export function SpeedChart({ profiles, name }: { profiles: Profile[]; name: string }) {
  const store = useStore();
  const { point, recorded } = store;
  const sizeOf = (profile: Profile) => Number(profile.sizes.get(name) ?? recorded.value.get(name));
  const followers = new Set(point.value?.ties.map((tie) => tie.size));
  const valueIn = (sizes: Profile["sizes"], key: string) => sizes.get(key) ?? recorded.value.get(key);
  const here = point.value?.settings ?? new Map();
  const isAlike = ({ sizes }: Profile) =>
    [...sizes.keys(), ...here.keys()].every(
      (key) => key === name || followers.has(key) || valueIn(sizes, key) === valueIn(here, key),
    );
  const timed = profiles.filter((each) => each.compiled_seconds && sizeOf(each) > 0 && isAlike(each));
  const shown = [...groupBy(timed, sizeOf).values()].flatMap((same) => same.slice(-1));
  shown.sort((a, b) => sizeOf(a) - sizeOf(b));
  if (shown.length < 2) return null;
  const times = shown.flatMap((each) => [each.eager_seconds ?? 0, each.compiled_seconds ?? 0]);
  const scale = (values: number[], from: number, to: number) => {
    const [low, high] = [Math.min(...values), Math.max(...values)];
    return (value: number) => from + ((to - from) * Math.log(value / low)) / (Math.log(high / low) || 1);
  };
  const [x, y] = [scale(shown.map(sizeOf), LEFT + MARGIN, WIDTH - 80), scale(times, HEIGHT - BOTTOM, MARGIN)];
  const series = (side: "eager" | "compiled") => {
    const points = shown.map((each) => [x(sizeOf(each)), y(each[`${side}_seconds`] ?? 0)] as const);
    const last = shown.at(-1) as Profile;
    const isUpper = (side === "eager") === (last.eager_seconds ?? 0) > (last.compiled_seconds ?? 0);
    return (
      <g class={`cd-${side}-time`}>
        <polyline points={points.join(" ")} />
        {points.map(([cx, cy]) => (
          <circle key={cx} {...{ cx, cy }} r={3} />
        ))}
        <text x={WIDTH - 72} y={(points.at(-1)?.[1] ?? 0) + (isUpper ? -2 : 10)}>
          {side}
        </text>
      </g>
    );
  };
  return (
    <section aria-label="Time by size">
      <svg class="cd-speed" viewBox={`0 0 ${WIDTH} ${HEIGHT}`} role="img" aria-label={`Time of one call over ${name}`}>
        {[Math.min(...times), Math.max(...times)].map((each) => (
          <text key={each} x={LEFT} y={y(each) + 4} text-anchor="end">
            {duration(each)}
          </text>
        ))}
        {shown.map((each) => (
          <text key={sizeOf(each)} x={x(sizeOf(each))} y={HEIGHT - 4} text-anchor="middle">
            {sizeOf(each)}
          </text>
        ))}
        {series("eager")}
        {series("compiled")}
      </svg>
      <div class="cd-bar cd-wrap">
        <span class="cd-muted">
          Compiled, at <code>{name}</code> =
        </span>
        {shown.map((each) => (
          <button
            key={sizeOf(each)}
            type="button"
            class="cd-chip"
            onClick={() => store.goTo(each.function, each.sizes)}
          >
            {sizeOf(each)}: {WORDS[each.verdict]}
          </button>
        ))}
      </div>
    </section>
  );
}
