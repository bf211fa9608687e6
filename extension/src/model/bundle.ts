/** Opens a `.compdbg` file, as compdbg/formats/archive.py does. Its attachments are never unpacked. */

import { strFromU8, unzipSync } from "fflate";
import { FORMAT_VERSION } from "./generated";
import { readRun } from "./read";
import type { Run } from "./types";

/** The longest string that a browser can hold. */
const MAX_BYTES = 2 ** 29 - 24;

class Refusal extends Error {}

function member(content: Uint8Array, name: string, label: string): unknown {
  const found = unzipSync(content, {
    filter: (file) => {
      if (file.name === name && file.originalSize > MAX_BYTES) throw new Refusal(`${label} is too large for a browser`);
      return file.name === name;
    },
  })[name];
  return found && JSON.parse(strFromU8(found));
}

/** Throws an error of one line that names the cause. */
export function readBundle(content: Uint8Array, label: string): Run {
  try {
    const manifest = member(content, "manifest.json", label) as { format?: unknown; version?: unknown } | undefined;
    if (manifest?.format !== "compdbg") throw new Refusal(`${label} is a zip file, but not a compdbg bundle`);
    const { version } = manifest;
    if (typeof version !== "number" || version < 1) throw new Error("its manifest has no format version");
    if (version > FORMAT_VERSION) {
      throw new Refusal(
        `${label} has format version ${version}, newer than this compdbg's ${FORMAT_VERSION}; upgrade compdbg`,
      );
    }
    return readRun(member(content, "recording.json", label));
  } catch (error) {
    if (error instanceof Refusal) throw error;
    throw new Error(`${label} is damaged or cut short: ${(error as Error).message}`, { cause: error });
  }
}
