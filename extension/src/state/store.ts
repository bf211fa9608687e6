/** The state of one panel. All its views, and all copies of it on a page, share one store. */

import { batch, computed, type ReadonlySignal, signal } from "@preact/signals";
import { createContext } from "preact";
import { useContext } from "preact/hooks";
import { trailOf } from "../graph/provenance";
import { memo } from "../memo";
import type { Compile, Outcome, Results, Run, Scalars, SizeMap } from "../model/types";
import { equal } from "../shapes/evaluate";
import type { Scalar, ScalarJson } from "../shapes/expr";
import { type Frame, frameAt } from "../whatif/frame";
import { predict } from "../whatif/predict";
import { functionOf, lastCall, pointAt } from "../whatif/sizes";
import { type Pick, resolve, type Selection, type View } from "./selection";

export type Request =
  | { job: "probe"; sizes: Record<string, ScalarJson>; mode: string; function?: string }
  | {
      job: "explore";
      sizes: Record<string, ScalarJson>;
      ranges: Record<string, [number, number, number]>;
      function?: string;
    }
  | { job: "advise" };

/** Work in the kernel. A panel runs one job at a time, and keeps the last one to show how it ended. */
export interface Job {
  kind: Request["job"];
  state: "waiting" | "running" | "cancelling" | "done" | "cancelled" | "failed";
  text: string;
  map?: SizeMap;
  outcome?: Outcome;
}

export function isActive(job: Job | undefined): boolean {
  return job !== undefined && ["waiting", "running", "cancelling"].includes(job.state);
}

/** What differs between the widget, the JupyterLab document and the standalone page. */
export interface Host {
  /** The script of the layout worker. */
  graphviz(): Promise<string>;
  kernel?: { start(request: Request): void; cancel(): void };
  /** The line to show where probes cannot run. */
  whyNoProbes?: string;
}

export type Store = ReturnType<typeof createStore>;

export function createStore(run: Run, host: Host) {
  const selection = signal<Selection>({});
  const settings = signal<Scalars>(new Map());
  const view = computed(() => selection.value.view ?? "overview");
  // Through text, so that a change of view alone does not recompute the trail.
  const pickText = computed(() => JSON.stringify({ ...selection.value, view: undefined }));
  const focus = computed(() => resolve(run, JSON.parse(pickText.value) as Selection));
  const base = computed(() => lastCall(run, selection.value.function));
  const point = computed(() => base.value && pointAt(base.value, settings.value));
  const frames = memo((compile: Compile): ReadonlySignal<Frame> => computed(() => frameAt(run, point.value, compile)));

  function select(next: Selection): void {
    batch(() => {
      const before = base.value;
      selection.value = JSON.parse(JSON.stringify(next)) as Selection;
      if (base.value !== before) settings.value = new Map();
    });
  }

  /** The function to name in the selection so that the size fields are those of a compile's calls. */
  function functionFor(compile?: string, call?: number): string | undefined {
    const current = base.value?.function;
    const runs = run.calls.some(
      (c) => c.function === current && c.visits.some((v) => compile && v.compile === compile),
    );
    return runs ? selection.value.function : (functionOf(run, compile, call) ?? selection.value.function);
  }

  return {
    run,
    host,
    selection,
    settings,
    view,
    focus,
    base,
    point,
    trail: computed(() => trailOf(focus.value)),
    prediction: computed(() => point.value && predict(run, point.value)),
    results: signal<Results>({ probes: run.probes, maps: run.maps, fixes: run.fixes, advice: run.advice }),
    job: signal<Job | undefined>(undefined),
    whyNoProbes: signal(host.whyNoProbes),
    select,
    frame: (compile: Compile) => frames(compile).value,
    show(next: View): void {
      select({ ...selection.value, view: next });
    },
    /** Picks something in a compile, by default the one in focus, and drops what was picked before. */
    pick(pick: Pick & { compile?: string; view?: View }): void {
      const { view: current, finding } = selection.value;
      const compile = pick.compile ?? focus.value.compile?.id;
      select({ finding, ...pick, view: pick.view ?? current, compile, function: functionFor(compile) });
    },
    pickFinding(index: number, next?: View): void {
      const finding = run.findings[index];
      const name = functionFor(finding?.compile, finding?.call);
      select({ view: next ?? selection.value.view, finding: index, function: name });
    },
    /** Sets some variables, and leaves the others. One that is back at its recorded value is no longer a setting. */
    set(changes: Iterable<readonly [string, Scalar]>): void {
      const next = new Map(settings.value);
      for (const [name, value] of changes) {
        if (!base.value?.values.has(name)) continue;
        if (!base.value.follows.has(name) && equal(value, base.value.values.get(name))) next.delete(name);
        else next.set(name, value);
      }
      settings.value = next;
    },
    /** Moves to a function, and to sizes of it. */
    goTo(name: string | undefined, sizes: Scalars): void {
      batch(() => {
        if (name && name !== base.value?.function) select({ ...selection.value, function: name });
        settings.value = new Map([...sizes].filter(([variable]) => base.value?.values.has(variable)));
      });
    },
  };
}

export const StoreContext = createContext<Store | undefined>(undefined);

export function useStore(): Store {
  return useContext(StoreContext) as Store;
}
