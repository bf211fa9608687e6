/** Finds, for one size, the nearest values at which the verdict changes. */

import { groupBy, memo } from "../memo";
import type { Compile, Run } from "../model/types";
import { evaluate, NoValue, truth } from "../shapes/evaluate";
import { chain, type Expr, parts, type Values, variables } from "../shapes/expr";
import { frameValues } from "./matching";
import { callsFor, predict, type Step } from "./predict";
import { isExtent, type Point, pointAt } from "./sizes";

/** Every value this near is tried, which finds periodic guards. Further out, the search follows the comparisons. */
const NEAR = 128n;
const FAR = 2n ** 40n;
const MAX_CROSSINGS = 24;
const COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"];

export interface Flip {
  value: bigint;
  step: Step;
}

/** The guards of a compile that read more than its state, since only those can move with a size. */
const movable = memo((compile: Compile): Expr[] =>
  compile.guards.flatMap(({ expr }) =>
    expr !== undefined && variables(expr).some((name) => !compile.state.has(name)) ? [expr] : [],
  ),
);

const comparisons = memo((compile: Compile) =>
  movable(compile)
    .flatMap((expr) => parts(expr))
    .flatMap((part): Expr[] =>
      typeof part === "object" && COMPARISONS.includes(part[0]) ? [["sub", ...part.slice(1)]] : [],
    ),
);

function sign(difference: Expr, values: Values): string {
  const value = evaluate(difference, values);
  return value instanceof NoValue ? "?" : Number(value) < 0 ? "<" : Number(value) > 0 ? ">" : "=";
}

/** The nearest flip in one direction, if any. */
export function nearestFlip(run: Run, point: Point, name: string, direction: 1n | -1n): Flip | undefined {
  const start = point.values.get(name);
  if (typeof start !== "bigint") return undefined;
  const calls = callsFor(run, point);
  const visits = calls.flatMap((call) => call.visits.map((visit) => ({ call, visit })));
  const frames = [...groupBy(visits, ({ visit }) => visit.frame)].flatMap(([frame, [first]]) =>
    first ? [{ ...first, compiles: run.compiles.filter((compile) => compile.frame === frame) }] : [],
  );
  const at = (distance: bigint) =>
    pointAt(point.base, new Map(point.named).set(name, start + direction * distance), point.ties);
  const describe = (distance: bigint, each: (compile: Compile, values: Values) => unknown[]) => {
    const moved = at(distance);
    return frames
      .flatMap(({ call, visit, compiles }) => {
        const values = frameValues(run, call, visit, moved);
        return compiles.flatMap((compile) => each(compile, chain(values, compile.state)));
      })
      .join();
  };
  const truths = (distance: bigint) => describe(distance, (c, values) => movable(c).map((e) => truth(e, values)));
  const signs = (distance: bigint) => describe(distance, (c, values) => comparisons(c).map((e) => sign(e, values)));

  const limit = direction < 0n && isExtent(name) ? start : FAR;
  // A recorded call that failed changes the verdict at its own sizes, though no guard does.
  const recorded = calls
    .filter((call) => call.failure)
    .map((call) => call.values.get(name))
    .flatMap((value) => (typeof value === "bigint" ? [(value - start) * direction] : []))
    .filter((distance) => distance > 0n);
  const key = (step: Step) => (step.verdict === "reuse" ? step.message : step.verdict);
  const now = key(predict(run, point));
  const seen = new Set<string>();
  const flipAt = (distance: bigint): Flip | undefined => {
    const step = predict(run, at(distance));
    return key(step) === now ? undefined : { value: start + direction * distance, step };
  };
  const pending = recorded.sort((a, b) => Number(a - b));
  for (const distance of candidates(limit, signs)) {
    while (pending[0] !== undefined && pending[0] <= distance) {
      const flip = flipAt(pending.shift() as bigint);
      if (flip) return flip;
    }
    const pattern = truths(distance);
    const flip = seen.has(pattern) ? undefined : flipAt(distance);
    if (flip) return flip;
    seen.add(pattern);
  }
  return pending.map(flipAt).find(Boolean);
}

/** Distances in rising order: all the near ones, then each at which some comparison changes sides. */
function* candidates(limit: bigint, signs: (distance: bigint) => string): Generator<bigint> {
  let low = 0n;
  while (low < NEAR && low < limit) yield ++low;
  for (let crossings = 0; low < limit && crossings < MAX_CROSSINGS; crossings++) {
    const before = signs(low);
    let high = low;
    for (let step = 1n; signs(high) === before; step *= 4n) {
      if (high === limit) return;
      [low, high] = [high, high + step < limit ? high + step : limit];
    }
    while (high - low > 1n) {
      const middle = (low + high) / 2n;
      if (signs(middle) === before) low = middle;
      else high = middle;
    }
    yield (low = high);
  }
}
