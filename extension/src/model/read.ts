/** Reads what the kernel sends, and what a page or a bundle holds. */

import * as generated from "./generated";
import type { Json } from "./json";
import type { Results, Run } from "./types";

export { readFix, readOutcome, readSizeMap } from "./generated";

export function readResults(json: Json): Results {
  return resultsOf(generated.readRun(json));
}

export function resultsOf({ probes, maps, fixes, advice, ties, forecast, profiles }: generated.Run): Results {
  return { probes, maps, fixes, advice, ties, forecast, profiles };
}

export function readRun(json: Json): Run {
  if (typeof json?.origin !== "string") throw new Error("the data is not a recording");
  const run = generated.readRun(json);
  return { ...run, compileById: new Map(run.compiles.map((compile) => [compile.id, compile])) };
}
