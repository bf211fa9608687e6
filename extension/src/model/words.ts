/** How the panel words the model's plain values. */

import { showValue } from "../shapes/printing";
import type { Call, Compile, Run, Scalars, Source, Stage } from "./types";

export function plural(count: number, noun: string, many = `${noun}s`): string {
  return `${count.toLocaleString("en-US")} ${count === 1 ? noun : many}`;
}

export function duration(seconds: number): string {
  if (seconds < 0.001) return `${Math.round(seconds * 1e6)} µs`;
  if (seconds < 0.01) return `${(seconds * 1e3).toFixed(1)} ms`;
  return seconds < 1 ? `${Math.round(seconds * 1e3)} ms` : `${seconds.toFixed(1)} s`;
}

export function baseName(file: string): string {
  return file.split(/[/\\]/).at(-1) ?? file;
}

/** The 3 of `In[3]`; undefined for a file. */
export function cellNumber(file: string): number | undefined {
  const found = /^In ?\[(\d+)\]$/.exec(file);
  return found ? Number(found[1]) : undefined;
}

export function place(source: Source): string {
  return `${baseName(source.file)}:${source.line}`;
}

/** `graph_break` as `graph break`. */
export function spaced(word: string): string {
  return word.replaceAll("_", " ");
}

export function clip(text: string, length: number): string {
  return text.length > length ? `${text.slice(0, length - 1)}…` : text;
}

export function assignments(values: Scalars): string {
  return [...values].map(([name, value]) => `${name} = ${showValue(value)}`).join(", ");
}

/** `x[8, 128], k=3`. */
export function signature(call: Call): string {
  const shown = call.inputs.filter((input) => input.kind !== "none");
  return shown
    .map((input) =>
      input.shape ? `${input.name}[${input.shape.join(", ")}]` : `${input.name}=${showValue(input.value)}`,
    )
    .join(", ");
}

/** The calls that were made. A file that was given to a compiler has one only to start the size fields from. */
export function callsMade(run: Run): Call[] {
  return run.origin === "program" ? [] : run.calls;
}

export function compileLabel(compile: Compile): string {
  const state = compile.outcome === "ok" ? (compile.skipped ? " (skipped)" : "") : ` (${compile.outcome})`;
  return `${compile.id} ${compile.function}${state}`;
}

export function stageLabel(stage: Stage): string {
  const direction = stage.backward && !/backward/i.test(stage.title) ? " (backward)" : "";
  return `${stage.is_pass ? "Pass " : ""}${stage.title}${direction}`;
}

/** Splits a text into lines as an editor numbers them. */
export function lines(text: string): string[] {
  return text.replace(/(\r\n?|\n)$/, "").split(/\r\n?|\n/);
}
