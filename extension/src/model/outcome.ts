/** What is said of a run beside its findings. It repeats `compdbg/analysis/outcome.py` and `compdbg/ui/text.py`. */

import type { Run } from "./types";
import { place, plural } from "./words";

export interface Happened {
  tone: "good" | "info" | "bad";
  title: string;
  detail?: string;
}

function hasFault(run: Run): boolean {
  return run.findings.some((finding) => ["error", "crash", "wrong_result"].includes(finding.kind));
}

/** What the findings leave unsaid: that the program died, that nothing was compiled, or that all is well. */
export function whatHappened(run: Run): Happened | undefined {
  if (hasFault(run)) return undefined;
  const compiled = run.compiles.some((compile) => compile.outcome === "ok" && !compile.skipped);
  if (run.ending) {
    if (run.findings.some((each) => each.kind === "recompile_limit" && each.exception)) return undefined;
    const { exception, status, source } = run.ending;
    const how = exception ? `raised \`${exception}\`` : `exited with status ${status}`;
    const title = `The program ${how}${source ? ` at ${place(source)}` : ""}`;
    const detail = compiled ? "No compiled call failed, so compdbg does not know why." : "It had compiled nothing.";
    return { tone: "bad", title, detail };
  }
  if (run.findings.length) return undefined;
  if ([...run.compiles, ...run.calls].some((part) => part.outcome === "unfinished")) {
    return {
      tone: "info",
      title: "The recording ends within a compile or a call",
      detail: "How that went is not known.",
    };
  }
  if (compiled) return { tone: "good", title: "No findings" };
  const why = run.call_count
    ? `${plural(run.call_count, "call")} ran eagerly.`
    : "No compiled function was seen to run.";
  return { tone: "info", title: "Nothing was compiled", detail: run.origin === "recording" ? why : undefined };
}

/** An unknown outlook is worth reading only where it tells how much of the recompile limit is left. */
export function hasOutlook(run: Run): boolean {
  const recompiled = run.compiles.some((compile) => compile.rivals.length && compile.compiles_left !== undefined);
  return run.outlook.state !== "unknown" || (recompiled && !hasFault(run));
}

/** Whether the calls have settled, with room for another compile. */
export function isAtEase(run: Run): boolean {
  const latest = new Map(run.compiles.map((compile) => [compile.frame, compile]));
  const full = [...latest.values()].some((compile) => compile.rivals.length && compile.compiles_left === 0);
  return run.outlook.state === "settled" && !full;
}
