import { readBundle } from "../../model/bundle";
import { createStore } from "../../state/store";
import { mountPanel } from "../../views/panel";
import type { Mount } from "../shared";

export function openBundle(content: Uint8Array, path: string): Mount {
  const store = createStore(readBundle(content, path), {
    graphviz: async () => (await import("../../graph/worker.ts?text")).default,
    whyNoProbes: "This viewer has no kernel. To probe, open the file with `compdbg.load(path, trust=True)`.",
  });
  return (element, options) => mountPanel(store, element, options);
}
