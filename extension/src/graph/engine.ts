/** The one Graphviz worker of a page, which lays out one graph at a time. */

const PATIENCE_MS = 20_000;

let script: string | undefined;
let worker: Worker | undefined;
let queue: Promise<unknown> = Promise.resolve();

function ask(running: Worker, dot: string, signal: AbortSignal): Promise<string> {
  return new Promise((resolve, reject) => {
    const settle = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", abandon);
    };
    // Graphviz cannot be interrupted, nor trusted after a fault, so the next layout starts a new worker.
    const stop = (why: string) => {
      settle();
      running.terminate();
      worker = undefined;
      reject(new Error(why));
    };
    const abandon = () => stop("the layout was cancelled");
    const timer = setTimeout(() => stop("Graphviz took too long"), PATIENCE_MS);
    signal.addEventListener("abort", abandon);
    running.onerror = (event) => stop(event.message || "this page does not let Graphviz run");
    running.onmessage = ({ data }: MessageEvent<{ layout?: string; error?: string }>) => {
      if (data.layout === undefined) return stop(data.error ?? "Graphviz failed");
      settle();
      resolve(data.layout);
    };
    running.postMessage(dot);
  });
}

/** Graphviz's JSON for a graph in DOT. `source` gives the worker's script, and is asked once. */
export async function runGraphviz(dot: string, source: () => Promise<string>, signal: AbortSignal): Promise<string> {
  // Outside the queue, so that a panel whose kernel is gone does not hold up the others.
  script ??= URL.createObjectURL(new Blob([await source()], { type: "text/javascript" }));
  const result = queue.then(() => {
    signal.throwIfAborted();
    return ask((worker ??= new Worker(script as string)), dot, signal);
  });
  queue = result.catch(() => undefined);
  return result;
}
