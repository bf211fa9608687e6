/** What one compile's expressions come to at the chosen sizes. */

import type { Call, Compile, Run, Visit } from "../model/types";
import { chain, type Values } from "../shapes/expr";
import { callsFor, closestMatch, frameValues, type Match, matchGuards } from "./predict";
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
  const values = found ? frameValues(run, ...found, point) : compiledFor(compile);
  const served = run.compileById.get(found?.[1].compile ?? "");
  return { values: chain(values, compile.state), match: matchGuards(compile, values, served), live: Boolean(found) };
}

/** The values that a compile was made for. */
export function compiledFor(compile: Compile): Values {
  const examples = compile.symbols.flatMap(({ name, sources, example }) =>
    example === null ? [] : [name, ...sources].map((each) => [each, example] as const),
  );
  return chain(compile.example, new Map(examples), compile.state);
}

/** The earlier compile of the same frame that came nearest to serving this one's call, and its guards that failed. */
export function closestEarlier(run: Run, compile: Compile): Match | undefined {
  const earlier = compile.rivals.flatMap((id) => run.compileById.get(id) ?? []).filter((each) => each.guards.length);
  const finding = run.findings.find((each) => each.compile === compile.id && each.closest);
  const named = earlier.filter((each) => each.id === finding?.closest);
  const values = compiledFor(compile);
  const matches = (named.length ? named : earlier).map((each) => matchGuards(each, values, compile));
  const best = closestMatch(run, matches);
  return best && finding?.guards.length && named.length ? { ...best, failed: finding.guards } : best;
}
