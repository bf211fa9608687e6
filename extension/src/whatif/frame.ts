/** What one compile's expressions come to at the chosen sizes. */

import type { Call, Compile, Run, Visit } from "../model/types";
import { chain, type Values } from "../shapes/expr";
import { closestMatch, frameValues, type Match, matchGuards, movedAt } from "./matching";
import { callsFor } from "./predict";
import type { Point } from "./sizes";

export interface Frame {
  values: Values;
  match: Match;
  /** False if no call of the chosen function runs this frame; the values are then those it was compiled for. */
  live: boolean;
}

/** A run of the compile's frame; for choice the last call's, as that is the one that a verdict evaluates. */
function visitOf(run: Run, point: Point, compile: Compile): [Call, Visit] | undefined {
  for (const call of callsFor(run, point)) {
    const visits = call.visits.filter((visit) => visit.frame === compile.frame);
    if (visits[0]) return [call, visits.find((visit) => visit.compile === compile.id) ?? visits[0]];
  }
  return undefined;
}

export function frameAt(run: Run, point: Point | undefined, compile: Compile): Frame {
  const found = point && visitOf(run, point, compile);
  const given = found ? frameValues(run, ...found, point) : compiledFor(compile);
  // A log may name a symbol and lack its value, which is then not known, rather than None.
  const symbols = new Set(compile.symbols.flatMap(({ name, sources }) => [name, ...sources]));
  const values: Values = { get: (name) => (symbols.has(name) ? (given.get(name) ?? undefined) : given.get(name)) };
  const match = matchGuards(compile, values, found?.[1], found && movedAt(run, ...found, point));
  return { values: chain(values, compile.state), match, live: Boolean(found) };
}

/** The values that a compile was made for. */
export function compiledFor(compile: Compile): Values {
  const examples = compile.symbols.flatMap(({ name, sources, example }) =>
    example === null ? [] : [name, ...sources].map((each) => [each, example] as const),
  );
  return chain(compile.example, new Map(examples), compile.state);
}

/** The earlier compile that came nearest to serving this one's call, and the guards for which torch rejected it. */
export function closestEarlier(run: Run, compile: Compile): Match | undefined {
  const finding = run.findings.find((each) => each.compile === compile.id && each.closest);
  const [rejection] = compile.rejections;
  const id = finding?.closest ?? rejection?.compile;
  const earlier = (id ? [id] : compile.rivals).flatMap((each) => run.compileById.get(each) ?? []);
  const values = compiledFor(compile);
  const matches = earlier.filter((each) => each.guards.length).map((each) => matchGuards(each, values));
  const best = closestMatch(run, matches);
  const named = finding?.guards ?? rejection?.guards;
  return best && named ? { ...best, failed: finding ? named : [...new Set([...named, ...best.failed])] } : best;
}
