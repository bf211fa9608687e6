/** Predicts what a call would do, as compdbg/analysis/predict.py does. tests/ui/test_parity.py binds the two. */

import type { Cache, Call, Compile, Guard, Run, Visit } from "../model/types";
import { truth, valueOrNull } from "../shapes/evaluate";
import { type Scalar, type Values, variables } from "../shapes/expr";
import { show } from "../shapes/printing";
import { groupBy } from "../memo";
import {
  asRecorded,
  closestMatch,
  compileOf,
  frameValues,
  type Match,
  matchGuards,
  matchPasses,
  movedAt,
} from "./matching";
import { differing, type Point, pointAt, sameValues, undecided as leftBehind } from "./sizes";

export type Verdict = "reuse" | "recompile" | "eager" | "error" | "unknown";

/** The verdict on one frame. */
export interface Step {
  verdict: Verdict;
  message: string;
  match?: Match;
  /** A guard that passes only on a value which was observed, and which the call's inputs may not decide. */
  given?: string;
}

/** The verdict on the whole call, with the compile that is reused, else the closest. */
export function predict(run: Run, point: Point): Step {
  const steps = walk(run, point);
  const last = steps.at(-1) as Step;
  if (last.verdict === "reuse") return { ...last, match: steps.find((step) => step.match)?.match };
  return { ...last, message: last.message + ifTheyFollow(run, point) };
}

/** A sentence for where only the sizes that stayed behind keep a compile from being reused. */
function ifTheyFollow(run: Run, point: Point): string {
  const behind = [...leftBehind(run, point)];
  if (!behind[0]) return "";
  const along = behind.map(([name, mover]) => [name, point.settings.get(mover) ?? null] as const);
  if (walk(run, pointAt(point.base, new Map([...point.settings, ...along]))).at(-1)?.verdict !== "reuse") return "";
  const [name, mover] = behind[0];
  const which = behind.length > 1 ? `${name} and the like follow` : `${name} follows`;
  return ` But if ${which} ${mover}, which nothing has shown, the call reuses a compile.`;
}

/** The calls of the point's function, in the order in which they are asked what runs next. */
export function callsFor(run: Run, point: Point): Call[] {
  return [point.base, ...run.calls.filter((call) => call.function === point.base.function).reverse()];
}

function walk(run: Run, point: Point): Step[] {
  const { dispatch, visits, outcome } = point.base;
  if (dispatch === "unknown") {
    const message = "Unknown: under torch's stance or settings, the guards do not decide what runs.";
    return [{ verdict: "unknown", message }];
  }
  if (dispatch === "eager") return [{ verdict: "eager", message: "Runs eagerly: torch's stance is force_eager." }];
  if (!visits.length) {
    return outcome === "eager"
      ? [{ verdict: "eager", message: "Runs eagerly: no frame of this function is compiled." }]
      : [{ verdict: "unknown", message: "Unknown: the recording does not show which frames this function runs." }];
  }
  const steps = follow(run, point, callsFor(run, point), []);
  const last = steps.at(-1) as Step;
  if (last.verdict !== "reuse") return withRecordedFailure(run, point, steps);
  const ids = [...new Set(steps.flatMap((step) => step.match?.compile.id ?? []))];
  const [shaky] = steps.flatMap((step) => (step.match ? shakyGuards(run, step.match.compile) : []));
  const given = steps.find((step) => step.given)?.given;
  let proviso = given ? `, but only while ${given}, which comes from data or from code that runs eagerly` : "";
  if (shaky) proviso = `, but only while ${shaky}, which changed between the recorded calls`;
  const message = `Reuses compile${ids.length > 1 ? "s" : ""} ${ids.join(", ")}${proviso}.`;
  return withRecordedFailure(run, point, [...steps.slice(0, -1), { ...last, message }]);
}

/** Adds the frames after `steps`. `calls` are those that came the same way, the one to go by first. */
function follow(run: Run, point: Point, calls: Call[], steps: Step[]): Step[] {
  for (;;) {
    const index = steps.length;
    const call = calls[0] as Call;
    const visit = call.visits[index];
    if (!visit) return ended(run, point, call, steps);
    if (visit.fed_by && !sameValues(point.values, call.values)) return unguarded(steps, visit.fed_by);
    const served = compileOf(run, visit);
    const passing = served?.skipped === "graph_break" && call.visits.length > index + 1;
    const step = passing ? passThrough(served, call, point) : choose(run, call, visit, point);
    const chosen = passing ? served : step.match?.compile;
    steps = [...steps, step];
    if (step.verdict !== "reuse" || !chosen || !(chosen.breaks.length || goesOn(run, call, index))) {
      return ended(run, point, call, steps);
    }
    const silent = run.caches.some((cache) => cache.on_miss === "eager" && cache.limit);
    calls = calls.filter(
      (each) =>
        each.visits[index]?.compile === chosen.id && (each.visits.length > index + 1 || !(silent || wasCutShort(each))),
    );
    calls = calls.filter((each) => !each.visits[index]?.gap);
    if (point.state.size) {
      const message = `Unknown: no guard says what becomes of ${[...point.state.keys()].sort()[0]} after compile ${chosen.id}.`;
      return [...steps, { verdict: "unknown", message, match: step.match }];
    }
    if (!calls[0]) {
      const message = `Unknown: no recorded call shows what runs after compile ${chosen.id} on this path.`;
      return [...steps, { verdict: "unknown", message, match: step.match }];
    }
    if (chosen.branches && !sameValues(point.values, calls[0].values)) {
      return eitherWay(run, point, calls, steps, chosen);
    }
  }
}

/** Where the walk has come to the last frame of a call, what ran eagerly there may go on to another. */
function ended(run: Run, point: Point, call: Call, steps: Step[]): Step[] {
  const visit = call.visits.at(-1);
  const served = compileOf(run, visit);
  if (!visit?.followed_by || !served || steps.length !== call.visits.length) return steps;
  const { verdict, match } = steps.at(-1) as Step;
  const isSkipped = served.skipped === "graph_break" || served.skipped === "empty";
  const alike = verdict === "eager" ? isSkipped : verdict === "reuse" && match?.compile === served;
  return alike && !sameValues(point.values, call.values) ? unguarded(steps, visit.followed_by) : steps;
}

function unguarded(steps: Step[], name: string): Step[] {
  const message = `Unknown: no guard says what ${name} calls or hands on at these sizes.`;
  return [...steps, { verdict: "unknown", message, match: steps.at(-1)?.match }];
}

/** Other sizes bring other data, so a branch on data has a verdict only if both of its sides give the same. */
function eitherWay(run: Run, point: Point, calls: Call[], steps: Step[], chosen: Compile): Step[] {
  const sides = groupBy(calls, (call) => call.visits[steps.length]?.frame ?? "");
  const ways = [...sides.values()].map((side) => follow(run, point, side, steps));
  if (ways[0] && ways.length > 1 && new Set(ways.map((way) => way.at(-1)?.verdict)).size === 1) return ways[0];
  const message = `Unknown: compile ${chosen.id} fits, but what runs after it depends on the values in a tensor.`;
  return [...steps, { verdict: "unknown", message, match: steps.at(-1)?.match }];
}

const shakyByCompile = new WeakMap<Compile, string[]>();

/** Those that a prediction assumes, although what they read has caused recompiles of the same frame. */
function shakyGuards(run: Run, compile: Compile): string[] {
  let texts = shakyByCompile.get(compile);
  if (texts) return texts;
  const subjects = new Set(
    run.findings.flatMap(({ closest: id, guards }) => {
      const closest = run.compileById.get(id ?? "");
      if (closest?.frame !== compile.frame) return [];
      return guards.flatMap((index) => assumedSubject(closest, closest.guards[index]) ?? []);
    }),
  );
  texts = compile.guards.filter((guard) => subjects.has(assumedSubject(compile, guard) ?? "")).map(({ text }) => text);
  shakyByCompile.set(compile, texts);
  return texts;
}

function assumedSubject(compile: Compile, guard: Guard | undefined): string | undefined {
  if (!guard) return undefined;
  if (guard.expr === undefined || guard.expr === null) {
    return ["structure", "identity"].includes(guard.kind) ? guard.reads[0] : undefined;
  }
  const names = variables(guard.expr);
  return names.every((name) => compile.state.has(name) && !name.endsWith(".training")) ? names[0] : undefined;
}

function passThrough(skipped: Compile, call: Call, point: Point): Step {
  const changed = differing(point.values, call.values);
  const isPlain = (name: string) => call.inputs.some((input) => input.kind !== "tensor" && input.name === name);
  if (!changed.some((name) => skipped.reads_sizes || isPlain(name))) return { verdict: "reuse", message: "" };
  const message = `Unknown: ${skipped.function} runs eagerly, so no guard says what it calls at these sizes.`;
  return { verdict: "unknown", message };
}

function goesOn(run: Run, call: Call, index: number): boolean {
  return call.visits.length > index + 1 && !(index === 0 && compileOf(run, call.visits[index])?.breaks.length);
}

function wasCutShort(call: Call): boolean {
  return Boolean(call.rebuilt) || call.outcome === "error" || call.outcome === "unfinished";
}

function withRecordedFailure(run: Run, point: Point, steps: Step[]): Step[] {
  const last = steps.at(-1) as Step;
  if (last.verdict !== "reuse" && last.verdict !== "unknown") return steps;
  const failed = run.calls.find(
    (call) => call.failure && call.failure.kind !== "wrong_result" && isLike(call, point, steps[0] as Step),
  );
  if (!failed) return steps;
  const missed = failed.visits.some((visit) => compileOf(run, visit)?.skipped === "recompile_limit");
  const how = missed ? "failed at these sizes" : "passed the guards at these sizes, and then failed";
  const message = `Fails: call ${failed.number} ${how}.`;
  return [...steps.slice(0, -1), { ...last, verdict: "error", message }];
}

/** Whether a call had the point's values, and neither a stance nor other state had it run other code. */
function isLike(call: Call, point: Point, first: Step): boolean {
  if (call.function !== point.base.function || !sameValues(call.values, point.values)) return false;
  if (call.dispatch !== "guards" || call.visits.some((visit) => visit.gap)) return false;
  const ran = call.visits[0]?.compile;
  return first.verdict !== "reuse" || !first.match || !ran || ran === first.match.compile.id;
}

function choose(run: Run, call: Call, visit: Visit, point: Point): Step {
  const own = run.caches.find((each) => each.frame === visit.frame);
  const cache: Cache = {
    frame: visit.frame,
    compiles: [],
    ...own,
    on_miss: visit.on_miss ?? own?.on_miss ?? "unknown",
  };
  const served = compileOf(run, visit);
  const [all, unsteady] = [frameValues(run, call, visit, point), unsteadyIn(run, call, visit)];
  const values: Values = { get: (name) => (unsteady.has(name) ? undefined : all.get(name)) };
  const moved = movedAt(run, call, visit, point);
  const cached: Match[] = [];
  for (const compile of cache.compiles.flatMap((id) => run.compileById.get(id) ?? [])) {
    const match = matchGuards(compile, values, visit, moved);
    match.doubted = isDoubted(run, match, cache, call, visit);
    if (match.fatal) {
      return { verdict: "error", message: `Fails: a guard of compile ${compile.id} divides by zero in C++.`, match };
    }
    if (matchPasses(match)) {
      return compile.failure
        ? failing(match)
        : { verdict: "reuse", message: "", match, given: givenTo(compile, visit) };
    }
    cached.push(match);
  }
  const undecided = cached.find((match) => matchPasses(match) === null);
  if (undecided) return { verdict: "unknown", message: whyUnknown(undecided, values, visit), match: undecided };
  const failures = run.compiles
    .filter((each) => each.frame === visit.frame && each.failure && !cache.compiles.includes(each.id))
    .reverse();
  const failed = failures.filter((each) => each.guards.length).map((each) => matchGuards(each, values, visit, moved));
  const closest = closestMatch(run, cached.length ? cached : failed);
  if (cache.on_miss === "recompile") {
    const again = failed.find(matchPasses);
    if (again) return failing(again);
    if (served && failures.includes(served) && sameValues(point.values, point.base.values)) {
      return failing({ compile: served, failed: [], undecided: [], fatal: false });
    }
  }
  const [verdict, message] = onMiss(cache, served, closest);
  return { verdict, message, match: closest };
}

/** The observed variables that had another value in a call with the same inputs, as a clock has. */
function unsteadyIn(run: Run, call: Call, visit: Visit): Set<string> {
  if (!visit.observed.size) return new Set();
  const index = call.visits.indexOf(visit);
  const alike = run.calls.filter((each) => each.function === call.function && sameValues(each.values, call.values));
  const twins = alike.flatMap((each) => each.visits[index] ?? []).filter((twin) => twin.frame === visit.frame);
  const changed = twins.flatMap((twin) =>
    differing(twin.observed, visit.observed).filter((name) => twin.observed.has(name)),
  );
  return new Set(changed.filter((name) => visit.observed.has(name)));
}

function givenTo(compile: Compile, visit: Visit): string | undefined {
  const guards = compile.guards.filter((guard) => ["value", "shape"].includes(guard.kind) && guard.cause !== "layout");
  const given = guards.find((guard) => variables(guard.expr ?? 0).some((name) => visit.observed.has(name)));
  return given && spelled(given, compile);
}

/** With the user's own expressions for what a graph break hands on. */
function spelled(guard: Guard, compile: Compile): string {
  return guard.text.replace(/___stack\d+/g, (name) => compile.aliases.get(name) ?? name);
}

/** Whether torch has rejected a compile in words that name no guard, or passed it over although it seems to fit. */
function isDoubted(run: Run, match: Match, cache: Cache, call: Call, visit: Visit): boolean {
  const { compile } = match;
  if (!matchPasses(match) || visit.compile === compile.id) return false;
  const rejections = run.compiles.flatMap((other) => other.rejections);
  if (rejections.some((each) => each.compile === compile.id && !each.guards.length)) return true;
  if (cache.compiles.includes(visit.compile ?? "")) return false;
  return !matchGuards(compile, frameValues(run, call, visit, asRecorded(call)), visit).failed.length;
}

function failing(match: Match): Step {
  const { failure, id } = match.compile;
  const where = failure?.stage ? ` in ${failure.stage}` : "";
  return failure?.suppressed
    ? { verdict: "eager", message: `Runs eagerly: compile ${id} failed${where}, and errors are suppressed.`, match }
    : { verdict: "error", message: `Fails${where}, as compile ${id} did: these sizes take the same path.`, match };
}

function onMiss(cache: Cache, served: Compile | undefined, closest: Match | undefined): [Verdict, string] {
  if (served?.skipped === "graph_break" || served?.skipped === "empty") {
    return ["eager", `Runs eagerly: Dynamo skips ${served.function}.`];
  }
  if (cache.on_miss === "eager") {
    const why = cache.limit ? `the recompile limit of ${cache.limit} is reached` : "torch makes no more for this frame";
    return ["eager", `Runs eagerly: no compile fits, and ${why}.`];
  }
  if (served?.backend === "export") return ["error", "Fails: the exported program refuses these inputs."];
  if (cache.on_miss === "error") return ["error", "Fails: no compile fits, and another is not allowed."];
  if (cache.on_miss === "unknown") {
    return ["unknown", "Unknown: no recorded compile fits, and the recording does not show what follows."];
  }
  if (!closest?.failed.length) return ["recompile", "Recompiles: the cache holds nothing for this frame."];
  const { failed, compile } = closest;
  const guards =
    failed.length > 1
      ? `${failed.length} guards of compile ${compile.id} fail`
      : `a guard of compile ${compile.id} fails`;
  const caveat = compile.failure ? " That compile failed; only a probe can tell whether this one would." : "";
  return ["recompile", `Recompiles: ${guards}.${caveat}`];
}

function whyUnknown({ compile, undecided, doubted }: Match, values: Values, visit: Visit): string {
  const { id } = compile;
  if (doubted) return `Unknown: torch has passed over compile ${id} for a reason that the recording cannot evaluate.`;
  const index = undecided[0] ?? -1;
  const guard = compile.guards[index];
  if (!guard) return `Unknown: the recording lacks some guards of compile ${id}.`;
  const missing = variables(guard.expr ?? 0).find((name) => values.get(name) === undefined);
  let why = missing ? `${missing} is not known at these sizes` : "it cannot be evaluated";
  if (missing && visit.observed.has(missing)) why = "that comes from data or from code that runs eagerly";
  if (visit.unsure.get(id)?.includes(index)) why = "what that reads has changed while recording";
  return `Unknown: compile ${id} needs ${spelled(guard, compile)}, and ${why}.`;
}

/** The findings' expressions at the point, whether they still hold, and the guards that say they do not. */
export function findingValues(run: Run, point: Point) {
  const values = new Map<string, Scalar>();
  const truths = new Map<string, boolean | null>();
  const visits = callsFor(run, point)
    .slice(1)
    .flatMap((call) => call.visits.map((visit) => [call, visit] as const));
  for (const finding of run.findings) {
    const found = visits.find(([, visit]) => visit.compile && visit.compile === finding.compile);
    if (!found) continue;
    const known = frameValues(run, ...found, point);
    for (const { parts, assumes } of finding.expressions) {
      if (!parts[0] || values.has(parts[0].name)) continue;
      values.set(parts[0].name, valueOrNull(parts[0].expr, known));
      for (const guard of assumes) truths.set(show(guard), truth(guard, known));
    }
  }
  const broken = [...truths].filter(([, holds]) => holds === false).map(([text]) => text);
  const open = !values.size || [...truths.values(), ...values.values()].includes(null);
  return { values, holds: broken.length ? false : open ? null : true, broken };
}
