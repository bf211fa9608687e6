/**
 * What the copies of the viewer on one page share. The widget's code comes from the kernel and the JupyterLab
 * extension's from the server, so the two may be of different releases: add to this, and change nothing.
 */

import type { Rewrite, Source } from "../model/types";

/** Shows a panel in an element, and returns the function that takes it away. */
export type Mount = (element: HTMLElement, options?: { fill?: boolean }) => () => void;

export type CellText = [text: string, id: string];

/** What the JupyterLab extension offers to panels. */
export interface Shell {
  /** Goes to a line of a cell or file; false if it cannot be found. `from` lies in the panel that asks. */
  openSource(source: Source, text: string | undefined, from: Element): Promise<boolean>;
  /** Edits cells and files, all or none. Returns those that prevented it, being changed or read-only. */
  rewrite?(rewrites: readonly Rewrite[], from: Element): Promise<Rewrite[]>;
  /** The code cells of a panel's notebook as its editors have them, whether they have run or not. */
  cells?(from: Element): CellText[];
  /** Tells when the user interrupts the kernel of a panel's notebook. Returns the function that ends this. */
  onInterrupt?(from: Element, listener: () => void): () => void;
  openTab?(mount: Mount, title: string, from: Element): void;
}

export interface Deferred<T> {
  promise: Promise<T>;
  resolve(value: T): void;
  settled: boolean;
}

interface Shared {
  shell?: Shell;
  /** Scripts by version and name, so that a page fetches each only once. */
  assets: Map<string, Deferred<string>>;
  modules: Map<string, Promise<unknown>>;
  /** The widgets, by the id in their output. */
  panels: Map<string, Deferred<Mount>>;
}

export const shared: Shared = ((globalThis as { compdbgShared?: Shared }).compdbgShared ??= {
  assets: new Map(),
  modules: new Map(),
  panels: new Map(),
});

export function deferred<T>(): Deferred<T> {
  const result = { settled: false } as Deferred<T>;
  result.promise = new Promise((resolve) => {
    result.resolve = (value) => {
      result.settled = true;
      resolve(value);
    };
  });
  return result;
}

export function entry<T>(table: Map<string, Deferred<T>>, key: string): Deferred<T> {
  if (!table.has(key)) table.set(key, deferred());
  return table.get(key) as Deferred<T>;
}

/** The text in some gzipped bytes. */
export function gunzip(bytes: ArrayBufferView): Promise<string> {
  return new Response(new Blob([bytes as BlobPart]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

export function fromBase64(text: string): Uint8Array {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index);
  return bytes;
}
