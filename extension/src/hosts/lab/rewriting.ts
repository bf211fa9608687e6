/** Puts a fix into the cells and files that are open, as an edit that the editor can undo. */

import type { NotebookPanel } from "@jupyterlab/notebook";

/** The part of a shared document that is used. */
export interface Editable {
  getSource(): string;
  updateSource(start: number, end: number, value: string): void;
}

/** Editors drop a byte-order mark, and a kernel may be sent a cell without its last line end. */
function plain(text: string): string {
  return text
    .replace(/^\uFEFF/, "")
    .replace(/\r\n?/g, "\n")
    .trimEnd();
}

export function readsAs(text: string, recorded: string): boolean {
  return plain(text) === plain(recorded);
}

/** The cell that still has this text, unless it is locked. Of several, the one with the number that it was run under. */
export function cellWith(panel: NotebookPanel | undefined, text: string, count: number): Editable | undefined {
  const cells = (panel?.content.widgets ?? []).filter(({ model }) => model.type === "code");
  const alike = cells.filter(({ model }) => readsAs(model.sharedModel.getSource(), text));
  const numbered = alike.find(({ model }) => (model as { executionCount?: number }).executionCount === count);
  const model = (numbered ?? (alike.length === 1 ? alike[0] : undefined))?.model;
  return model?.getMetadata("editable") === false ? undefined : model?.sharedModel;
}

/** Replaces only the part that differs, in one step. A byte-order mark and the line ends stay as they are. */
export function edit(target: Editable, wanted: string): void {
  const old = target.getSource();
  const [mark, ending] = [old.startsWith("\uFEFF") ? "\uFEFF" : "", old.includes("\r\n") ? "\r\n" : "\n"];
  const next = mark + plain(wanted).replaceAll("\n", ending) + old.slice(old.trimEnd().length);
  let [start, end] = [0, 0];
  while (start < old.length && old[start] === next[start]) start++;
  while (end < Math.min(old.length, next.length) - start && old.at(-1 - end) === next.at(-1 - end)) end++;
  // Two characters can share one half of a surrogate pair, so the ends are moved out to the ends of lines.
  start = old.slice(0, start).lastIndexOf("\n") + 1;
  while (end > 0 && old.at(-end) !== "\n") end--;
  target.updateSource(start, old.length - end, next.slice(start, next.length - end));
}
