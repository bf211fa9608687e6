/** Runs Graphviz off the page's thread. */

import { Graphviz } from "@hpcc-js/wasm-graphviz";

const loading = Graphviz.load();

self.onmessage = async ({ data }: MessageEvent<string>) => {
  try {
    self.postMessage({ layout: (await loading).layout(data, "json", "dot") });
  } catch (error) {
    self.postMessage({ error: String(error) });
  }
};
