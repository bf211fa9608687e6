/** Evaluates the guards of one frame at a point, as compdbg/analysis/matching.py does. */

import type { Call, Compile, Guard, Run, Visit } from "../model/types";
import { evaluate, NoValue, passes } from "../shapes/evaluate";
import { chain, type Scalar, type Values, variables } from "../shapes/expr";
import { type Point, sameValues } from "./sizes";

/** How one compile's guards fare at a point. */
export interface Match {
  compile: Compile;
  failed: number[];
  undecided: number[];
  fatal: boolean;
  /** torch has rejected it for something that its guards, as we know them, do not show. */
  doubted?: boolean;
}

export function matchPasses({ failed, undecided, doubted, compile }: Match): boolean | null {
  return failed.length ? false : undecided.length || doubted || !compile.guards_known ? null : true;
}

export function compileOf(run: Run, visit: Visit | undefined): Compile | undefined {
  return run.compileById.get(visit?.compile ?? "");
}

/** The variables of a frame when the call has the point's values. */
export function frameValues(run: Run, call: Call, visit: Visit, point: Point): Values {
  const state = compileOf(run, visit)?.state;
  const observed = visit.observed.size && sameValues(point.values, call.values) ? visit.observed : undefined;
  const training = point.settings.get("training");
  const bound = new Map([...visit.bindings].map(([name, formula]) => [name, evaluate(formula, point.values)]));
  return {
    get(name) {
      if (training !== undefined && name.endsWith(".training") && run.compiles.some((each) => each.state.has(name))) {
        return training;
      }
      if (point.state.has(name) && visit.frame === call.visits[0]?.frame) return point.state.get(name);
      const binding = bound.get(name);
      if (binding !== undefined) return binding instanceof NoValue ? undefined : binding;
      if (observed?.has(name)) return observed.get(name);
      const own = visit.direct ? point.values.get(name) : undefined;
      return own === undefined ? state?.get(name) : own;
    },
  };
}

export function asRecorded(call: Call): Point {
  return { base: call, ties: [], named: new Map(), settings: new Map(), state: new Map(), values: call.values };
}

/** The entries of `Guard.reads` that cover a variable which the point changes in this frame. */
export function movedAt(run: Run, call: Call, visit: Visit, point: Point): Set<string> {
  const [now, then] = [frameValues(run, call, visit, point), frameValues(run, call, visit, asRecorded(call))];
  const states = point.settings.has("training") ? run.compiles.map((compile) => compile.state) : [];
  const moved = new Set<string>();
  for (const table of [point.values, call.values, visit.observed, visit.bindings, ...states]) {
    for (const name of table.keys()) {
      if (Object.is(now.get(name), then.get(name))) continue;
      moved.add(name);
      for (const part of name.matchAll(/[.[]|$/g)) moved.add(`${name.slice(0, part.index)}.*`);
    }
  }
  return moved;
}

/** What was seen in `visit` settles the guards without an expression, unless they read something in `moved`. */
export function matchGuards(compile: Compile, values: Values, visit?: Visit, moved?: Set<string>): Match {
  const known = chain(values, compile.state);
  const seen = new Map<number, boolean | null>();
  for (const index of compile.conflicts.get(visit?.compile ?? "") ?? []) seen.set(index, false);
  for (const index of visit?.failed.get(compile.id) ?? []) seen.set(index, false);
  for (const index of visit?.unsure.get(compile.id) ?? []) seen.set(index, null);
  const match: Match = { compile, failed: [], undecided: [], fatal: false };
  compile.guards.forEach((guard, index) => {
    const hasMoved = Boolean(moved?.size && guard.reads.some((name) => moved.has(name)));
    const settled = hasMoved ? undefined : seen.get(index);
    const value = settled === undefined ? valueOf(guard, known, hasMoved) : settled;
    const holds = value === null ? null : passes(value);
    if (holds === null) match.undecided.push(index);
    else if (!holds) {
      match.fatal ||= value instanceof NoValue && !!guard.fatal && !match.failed.length && !match.undecided.length;
      match.failed.push(index);
    }
  });
  return match;
}

const PYTHON_TYPES: Record<string, string> = { boolean: "bool", bigint: "int", number: "float", string: "str" };

function valueOf(guard: Guard, values: Values, moved: boolean): Scalar | NoValue {
  const typed = guard.type ? values.get(guard.reads[0] ?? "") : undefined;
  if (typed !== undefined && (PYTHON_TYPES[typeof typed] ?? "NoneType") !== guard.type) return false;
  if (guard.expr !== undefined && guard.expr !== null) return evaluate(guard.expr, values) ?? false;
  return typed !== undefined || !moved ? true : null;
}

/** The one whose failed guards concern the fewest things, strides aside; of several, the latest. */
export function closestMatch(run: Run, matches: Match[]): Match | undefined {
  const ranked = matches.map((match) => {
    const guards = match.failed.flatMap((index) => match.compile.guards[index] ?? []);
    const subjects = guards.flatMap(({ cause, expr, text }) => {
      const names = variables(expr ?? 0);
      return cause === "layout" ? [] : names.length ? names : [text];
    });
    return { match, distance: new Set(subjects).size, position: run.compiles.indexOf(match.compile) };
  });
  return ranked.sort((a, b) => a.distance - b.distance || b.position - a.position)[0]?.match;
}
