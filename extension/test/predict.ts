/** Predicts for tests/ui/test_parity.py, which sends a recording and points on standard input. */

import { readFileSync } from "node:fs";
import { readRun } from "../src/model/read";
import { readScalars, type ScalarJson, writeScalar, writeScalars } from "../src/shapes/expr";
import { nearestFlip } from "../src/whatif/flips";
import { findingValues, predict } from "../src/whatif/predict";
import { lastCall, pointAt, sameValues, settingsFor, sizeNames } from "../src/whatif/sizes";
import { tiesAt } from "../src/whatif/ties";

const request = JSON.parse(readFileSync(0, "utf8")) as { run: unknown; points: Record<string, ScalarJson>[] };
const run = readRun(request.run);
const base = lastCall(run);
if (!base) throw new Error("the recording has no call");

const predictions = request.points.map((sizes) => {
  const point = pointAt(base, readScalars(sizes), tiesAt(run.ties, base));
  const { verdict, message, match } = predict(run, point);
  const { values, holds, broken } = findingValues(run, point);
  const failed = match?.failed.map((index) => match.compile.guards[index]?.text) ?? [];
  return { verdict, message, compile: match?.compile.id ?? null, failed, values: writeScalars(values), holds, broken };
});
const flips = sizeNames(base).map((name) => [
  name,
  ([-1n, 1n] as const).map((way) => writeScalar(nearestFlip(run, pointAt(base, new Map()), name, way)?.value ?? null)),
]);
const presets = run.calls.flatMap((call) => {
  const settings = call.function === base.function && settingsFor(base, call);
  if (!settings) return [];
  return [{ sizes: writeScalars(settings), exact: sameValues(pointAt(base, settings).values, call.values) }];
});
process.stdout.write(JSON.stringify({ predictions, flips: Object.fromEntries(flips), presets }));
