/** The viewer as a widget: ties a store to the traits and messages of compdbg/ui/panel.py. */

import { batch, effect } from "@preact/signals";
import { readFix, readOutcome, readResults, readRun, readSizeMap } from "../model/read";
import type { Call } from "../model/types";
import { readScalar, type Scalar, type ScalarJson, writeScalar } from "../shapes/expr";
import type { Selection } from "../state/selection";
import { createStore, isActive, type Job, type Store } from "../state/store";
import { mountPanel } from "../views/panel";
import type { Mount } from "./shared";

/** The part of anywidget's model that is used. */
export interface Model {
  get(name: string): unknown;
  set(name: string, value: unknown): void;
  save_changes(): void;
  send(message: object): void;
  on(event: string, callback: (...args: never[]) => void): void;
  widget_manager?: { get_model?(id: string): Promise<{ comm_live?: boolean }> };
}

export type Message =
  | { type: "asset"; name: string }
  | (Omit<Job, "map" | "outcome"> & {
      type: "job";
      map?: unknown;
      outcome?: unknown;
      fix?: unknown;
      results?: unknown;
    });

export type Connect = typeof connect;

const GONE = "The kernel that made this panel is gone. Run the cell again to probe.";
const WATCH_MS = 1000;

const argumentOf = (call: Call | undefined, name: string) => call?.inputs.find((each) => each.name === name)?.value;

/** A notebook can save this, so the value of a recorded argument goes as the number of a call that had it. */
function writeSizes(calls: readonly Call[], sizes: ReadonlyMap<string, Scalar>): Record<string, ScalarJson> {
  const written = [...sizes].map(([name, value]): [string, ScalarJson] => {
    const call = calls.find((each) => argumentOf(each, name) === value);
    return [name, call ? ["call", String(call.number)] : writeScalar(value)];
  });
  return Object.fromEntries(written);
}

function readSizes(calls: readonly Call[], json: Record<string, ScalarJson>): Map<string, Scalar> {
  const read = Object.entries(json).map(([name, value]): [string, Scalar] => {
    if (!Array.isArray(value) || value[0] !== "call") return [name, readScalar(value)];
    const call = calls.find((each) => String(each.number) === value[1]);
    return [name, argumentOf(call, name) ?? null];
  });
  return new Map(read);
}

export function connect(model: Model, json: string, graphviz: () => Promise<string>): Mount {
  /** A restart tells a widget nothing, so this has to be asked. */
  async function checkKernel(): Promise<void> {
    const own = await model.widget_manager?.get_model?.(model.get("_id") as string).catch(() => ({ comm_live: false }));
    if (own?.comm_live === false) lose();
    else if (isActive(store.job.value)) setTimeout(checkKernel, WATCH_MS);
  }

  function lose(): void {
    store.whyNoProbes.value = GONE;
    const job = store.job.value;
    if (job && isActive(job)) store.job.value = { ...job, state: "failed", text: GONE };
  }

  function attempt(send: () => void): void {
    try {
      send();
    } catch {
      lose();
    }
  }

  let whyCancelled = "";
  const store: Store = createStore(readRun(JSON.parse(json)), {
    graphviz,
    whyNoProbes: (model.get("_why_no_probes") as string) || undefined,
    kernel: {
      start(request) {
        store.job.value = { kind: request.job, state: "waiting", text: "Waiting for the kernel" };
        attempt(() => model.send({ type: "start", ...request }));
        void checkKernel();
      },
      cancel(why = "") {
        const job = store.job.value;
        if (job) store.job.value = { ...job, state: "cancelling" };
        whyCancelled = why;
        attempt(() => model.send({ type: "cancel" }));
      },
    },
  });

  model.on("msg:custom", (message: Message) => {
    if (message.type !== "job") return;
    const { kind, state, text, map, outcome, fix, results, offer } = message;
    const last = store.job.value?.kind === kind ? store.job.value : undefined;
    batch(() => {
      if (results) store.takeResults(readResults(results));
      if (fix) store.checked.value = readFix(fix);
      store.job.value = {
        kind,
        state: state === "running" && last?.state === "cancelling" ? "cancelling" : state,
        text: state === "cancelled" ? whyCancelled : text,
        map: map ? readSizeMap(map) : isActive(last) ? last?.map : undefined,
        outcome: outcome ? readOutcome(outcome) : undefined,
        offer,
      };
    });
  });

  let writing = false;
  const read = () =>
    batch(() => {
      if (writing) return;
      store.selection.value = model.get("selection") as Selection;
      store.settings.value = readSizes(store.run.calls, model.get("sizes") as Record<string, ScalarJson>);
    });
  read();
  model.on("change:selection", read);
  model.on("change:sizes", read);
  effect(() => {
    const sizes = writeSizes(store.run.calls, store.settings.value);
    const traits = Object.entries({ selection: store.selection.value, sizes });
    const changed = traits.filter(([name, value]) => JSON.stringify(value) !== JSON.stringify(model.get(name)));
    writing = true;
    for (const [name, value] of changed) model.set(name, value);
    writing = false;
    if (changed.length) attempt(() => model.save_changes());
  });
  return (element, options) => mountPanel(store, element, options);
}
