/** The pieces of the readers in generated.ts. compdbg/model/codec.py leaves out each field that is at its default. */

// eslint-disable-next-line @typescript-eslint/no-explicit-any -- the readers are where JSON gets its types
export type Json = any;

/** Nodes are many, so they share their empty lists. */
export const NONE: Json = Object.freeze([]);

export function list<T>(read: (item: Json) => T): (json: Json) => T[] {
  return (json) => (json ? (json as Json[]).map(read) : NONE);
}

/** A Map, since the keys are the user's, and may be such as `constructor`. */
export function table<T = Json>(read: (item: Json) => T = (item) => item): (json: Json) => Map<string, T> {
  return (json) => new Map(Object.entries(json ?? {}).map(([key, item]) => [key, read(item)]));
}
