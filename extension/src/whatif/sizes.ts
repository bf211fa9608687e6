/** Applies chosen sizes to a recorded call, as compdbg/analysis/sizes.py does. */

import type { Call, Run, Scalars, Tie } from "../model/types";
import { equal, evaluate, NoValue } from "../shapes/evaluate";
import type { Scalar } from "../shapes/expr";
import { followed } from "./ties";

export const MAX_SIZE = 2n ** 63n - 1n;

/** A call that may never have been made. */
export interface Point {
  base: Call;
  ties: readonly Tie[];
  named: Scalars;
  /** What was named, and the sizes that moved along. */
  settings: Scalars;
  /** The attributes and globals among them. */
  state: Scalars;
  values: Scalars;
}

export function pointAt(base: Call, named: Scalars, ties: readonly Tie[] = []): Point {
  const settings = new Map([...named, ...followed(ties, base.values, named)]);
  const state = new Map([...named].filter(([name]) => !base.values.has(name)));
  const values = new Map([...base.values, ...settings]);
  for (const [name, formula] of base.follows) {
    if (settings.has(name)) continue;
    const value = evaluate(formula, values);
    if (value instanceof NoValue) values.delete(name);
    else values.set(name, value);
  }
  return { base, ties, named, settings, state, values };
}

/** The numbers and flags among the attributes and globals that a call's guards read, as it found them. */
export function stateOf(run: Run, call: Call): Scalars {
  const found = new Map<string, unknown>();
  for (const visit of call.visits.toReversed()) {
    for (const { id, state } of run.compiles.filter((compile) => compile.frame === visit.frame)) {
      for (const [name, value] of state) if (id === visit.compile || !found.has(name)) found.set(name, value);
    }
    for (const [name, formula] of visit.bindings) if (found.has(name)) found.set(name, evaluate(formula, new Map()));
  }
  const isPlain = (entry: [string, unknown]): entry is [string, Scalar] =>
    ["bigint", "number", "boolean"].includes(typeof entry[1]) &&
    !/\(|\.(?:requires_grad|_marks|_id|_is_view)$/.test(entry[0]);
  return new Map([...found].filter(isPlain));
}

export function functionNames(run: Run): string[] {
  return [...new Set(run.calls.map((call) => call.function))];
}

/** The function whose calls ran a compile, or made a call. */
export function functionOf(run: Run, compile?: string, number?: number): string | undefined {
  const ran = (call: Call) => compile !== undefined && call.visits.some((visit) => visit.compile === compile);
  return run.calls.find((call) => call.number === number || ran(call))?.function;
}

/** The last call of the named function; by default, of the one with the worst finding, else of the first called. */
export function lastCall(run: Run, name?: string): Call | undefined {
  for (const finding of run.findings) name ??= functionOf(run, finding.compile, finding.call);
  name ??= run.calls[0]?.function;
  let last: Call | undefined;
  for (const call of run.calls) {
    if (call.function === name && (!last || (call.last ?? call.number) > (last.last ?? last.number))) last = call;
  }
  return last;
}

/** The sizes of each tensor of a call, and each of its numeric arguments. */
export function sizeGroups(call: Call): { input: string; names: string[] }[] {
  return call.inputs
    .map(({ name, shape, kind }) => ({
      input: name,
      names: shape ? shape.map((_, dim) => `${name}.size(${dim})`) : ["int", "float"].includes(kind) ? [name] : [],
    }))
    .map((group) => ({ ...group, names: group.names.filter((name) => call.values.has(name)) }))
    .filter((group) => group.names.length > 0);
}

export function sizeNames(call: Call): string[] {
  return sizeGroups(call).flatMap((group) => group.names);
}

/** The sizes that stay behind, although each has equalled one that moves in every call; with that one. */
export function undecided(run: Run, { base, settings }: Point): Map<string, string> {
  const calls = run.calls.filter((call) => call.function === base.function);
  const sizes = sizeGroups(base)
    .flatMap(({ input, names }) => names.map((name) => ({ input, name, value: base.values.get(name) })))
    .filter(({ name, value }) => isExtent(name) && typeof value === "bigint" && value > 1n);
  const moved = sizes.filter(({ name, value }) => settings.has(name) && settings.get(name) !== value);
  const found = new Map<string, string>();
  for (const { input, name } of sizes.filter((size) => !settings.has(size.name))) {
    const mover = moved.find(
      (size) => size.input !== input && calls.every(({ values }) => values.get(name) === values.get(size.name)),
    );
    if (mover) found.set(name, mover.name);
  }
  return found;
}

export function isExtent(name: string): boolean {
  return /\.(?:(?:size|stride)\(\d+\)|storage_offset\(\))$/.test(name);
}

/** Whether a variable is one that guards read, but that a user cannot set. */
export function isPrivate(name: string): boolean {
  return /\._(?:id|marks|is_view|base)\b|\.dim\(\)$/.test(name);
}

/** The variables that a guard can tell apart, as it does 1 and 1.0, or that one side lacks. */
export function differing(a: Scalars, b: Scalars): string[] {
  return [...new Set([...a.keys(), ...b.keys()])].filter((name) => !Object.is(a.get(name), b.get(name)));
}

export function sameValues(a: Scalars, b: Scalars): boolean {
  return a.size === b.size && [...a].every(([name, value]) => Object.is(value, b.get(name)));
}

/** The fewest settings that turn `base` into another call; undefined if its arguments have another structure. */
export function settingsFor(base: Call, target: Call): Scalars | undefined {
  const differs = (name: string, values: Scalars) => !equal(values.get(name), target.values.get(name));
  const names = [...target.values.keys()];
  const sameKind = (name: string) => typeof base.values.get(name) === typeof target.values.get(name);
  if (names.length !== base.values.size || !names.every(sameKind)) return undefined;
  const settings = new Map<string, Scalar>();
  for (const name of names) {
    if (!base.follows.has(name) && differs(name, base.values)) settings.set(name, target.values.get(name) ?? null);
  }
  for (const name of base.follows.keys()) {
    if (differs(name, pointAt(base, settings).values)) settings.set(name, target.values.get(name) ?? null);
  }
  return settings;
}

/** What a user typed as the value of a number, or what is wrong with it. */
export function readSize(name: string, text: string, recorded: Scalar | undefined): bigint | number | string {
  if (typeof recorded === "number")
    return text.trim() && Number.isFinite(Number(text)) ? Number(text) : `${name} needs a number`;
  const digits = /^\s*-?\d+\s*$/.test(text);
  if (!digits && !(text.trim() && Number.isSafeInteger(Number(text)))) return `${name} needs a whole number`;
  const value = BigInt(digits ? text : Number(text));
  if (isExtent(name) && value < 0n) return `${name} cannot be negative`;
  return isExtent(name) && value > MAX_SIZE ? `${name} cannot be past 2**63 - 1` : value;
}

/** The sizes whose ties have not been undone, each with its tie. */
export function followers({ ties, named }: Point): Map<string, Tie> {
  const isUndone = (tie: Tie) => named.has(tie.size) && named.has(tie.leader);
  return new Map(ties.filter((tie) => !isUndone(tie)).map((tie) => [tie.size, tie]));
}
