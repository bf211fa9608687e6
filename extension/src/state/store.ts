/** The state of one panel. All its views, and all copies of it on a page, share one store. */

import { batch, computed, type ReadonlySignal, signal } from "@preact/signals";
import { createContext } from "preact";
import { useContext } from "preact/hooks";
import { trailOf } from "../graph/provenance";
import type { CellText } from "../hosts/shared";
import { memo } from "../memo";
import { resultsOf } from "../model/read";
import type { Advice, Compile, Fix, Outcome, Results, Run, Scalars, SizeMap, Tie } from "../model/types";
import { equal } from "../shapes/evaluate";
import type { Scalar, ScalarJson } from "../shapes/expr";
import { type Frame, frameAt } from "../whatif/frame";
import { predict } from "../whatif/predict";
import { functionOf, lastCall, pointAt, stateOf } from "../whatif/sizes";
import { tiesAt, withoutFollowers } from "../whatif/ties";
import { createHistory } from "./history";
import { FIRST_LOOKS, type Looks, type Pick, rankOf, resolve, type Selection, type View } from "./selection";

export type Request =
  | { job: "probe"; sizes: Record<string, ScalarJson>; mode: string; function?: string }
  | {
      job: "explore";
      sizes: Record<string, ScalarJson>;
      ranges: Record<string, [number, number, number]>;
      lists: Record<string, ScalarJson[]>;
      function?: string;
    }
  | { job: "profile"; sizes: Record<string, ScalarJson>; points: Record<string, ScalarJson>[]; function?: string }
  | { job: "forecast"; path: string; function?: string }
  | { job: "advise"; finding?: number; all?: boolean; rerun: boolean }
  | { job: "verify"; cells: CellText[]; rerun: boolean };

/** Work in the kernel. A panel runs one job at a time, and keeps the last one to show how it ended. */
export interface Job {
  kind: Request["job"];
  state: "waiting" | "running" | "cancelling" | "done" | "cancelled" | "failed";
  text: string;
  map?: SizeMap;
  outcome?: Outcome;
  /** The same request, for the notebook's own cells, where the worker's copy could not answer it. */
  offer?: Request;
}

export function isActive(job: Job | undefined): boolean {
  return job !== undefined && ["waiting", "running", "cancelling"].includes(job.state);
}

/** What differs between the widget, the JupyterLab document and the standalone page. */
export interface Host {
  /** The script of the layout worker. */
  graphviz(): Promise<string>;
  kernel?: { start(request: Request): void; cancel(why?: string): void };
  /** The line to show where probes cannot run. */
  whyNoProbes?: string;
}

/** What a search for fixes found. */
export interface Cure {
  fixes: Fix[];
  advice?: Advice;
}

/** The key under which a search is kept: its finding's position, or this. */
export const ALL = -1;

function withCure(known: ReadonlyMap<number, Cure>, { fixes, advice }: Results): ReadonlyMap<number, Cure> {
  if (!advice && !fixes.length) return known;
  return new Map([...known, [advice?.for_all ? ALL : (advice?.finding ?? 0), { fixes, advice }]]);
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
  const results = signal(resultsOf(run));
  const ties = computed(() => (base.value ? tiesAt(results.value.ties, base.value) : []));
  /** All that can be set, as the last call had it. */
  const recorded = computed((): Scalars => new Map(base.value && [...stateOf(run, base.value), ...base.value.values]));
  const point = computed(() => base.value && pointAt(base.value, settings.value, ties.value));
  const frames = memo((compile: Compile): ReadonlySignal<Frame> => computed(() => frameAt(run, point.value, compile)));

  const looks = signal(FIRST_LOOKS);
  const cures = signal(withCure(new Map(), results.value));
  const history = createHistory(() => [selection.value, looks.value] as const, arrive);

  function arrive([next, nextLooks]: readonly [Selection, Looks]): void {
    batch(() => {
      const before = base.value;
      [selection.value, looks.value] = [next, nextLooks];
      if (base.value !== before) settings.value = new Map();
    });
  }

  function select(next: Selection): void {
    const text = JSON.stringify(next);
    if (text === JSON.stringify(selection.value) && !looks.value.otherNode) return;
    const samePick = JSON.stringify({ ...next, view: undefined }) === pickText.value && next.view !== view.value;
    batch(() => {
      history.leave();
      arrive([JSON.parse(text) as Selection, samePick ? looks.value : { ...looks.value, otherNode: undefined }]);
    });
  }

  /** The function to name in the selection so that the size fields are those of a compile's calls. */
  function functionFor(compile?: string, call?: number): string | undefined {
    const current = base.value?.function;
    const runs = run.calls.some(
      (c) => c.function === current && c.visits.some((v) => compile && v.compile === compile),
    );
    const rank = run.compileById.get(compile ?? "")?.rank;
    const onRank =
      rank === undefined || rank === rankOf(run, current)
        ? undefined
        : run.calls.find((each) => rankOf(run, each.function) === rank)?.function;
    return runs ? selection.value.function : (functionOf(run, compile, call) ?? onRank ?? selection.value.function);
  }

  /** Picks something in a compile, by default the one in focus, and drops what was picked before. */
  function pick(picked: Pick & { compile?: string; view?: View; finding?: number }): void {
    const { view: current, finding } = selection.value;
    const compile = picked.compile ?? focus.value.compile?.id;
    select({ finding, ...picked, view: picked.view ?? current, compile, function: functionFor(compile) });
  }

  /** Goes to another compile, and keeps the stage, the size or the line of source where it has them too. */
  function pickCompile(next: Compile): void {
    const { compile, stage } = focus.value;
    const { file, line, size } = selection.value;
    const own = compile?.stages[stage];
    const like = next.stages.findIndex((each) => each.title === own?.title && each.backward === own.backward);
    batch(() => {
      pick({ compile: next.id, stage: like < 0 ? undefined : like, file, line: file ? line : undefined, size });
      if (looks.value.against === `compile ${next.id}`)
        looks.value = { ...looks.value, against: `compile ${compile?.id}` };
    });
  }

  return {
    run,
    host,
    selection,
    settings,
    view,
    focus,
    base,
    recorded,
    point,
    trail: computed(() => trailOf(focus.value)),
    prediction: computed(() => point.value && predict(run, point.value)),
    looks,
    history,
    results,
    cures,
    takeResults(next: Results): void {
      [results.value, cures.value] = [next, withCure(cures.value, next)];
    },
    /** Where a recording has several ranks, the views show one: that of the compile in focus. */
    rank: computed(() => focus.value.compile?.rank),
    job: signal<Job | undefined>(undefined),
    /** The answer to the latest check of the user's own edit. */
    checked: signal<Fix | undefined>(undefined),
    whyNoProbes: signal(host.whyNoProbes),
    select,
    frame: (compile: Compile) => frames(compile).value,
    show(next: View): void {
      select({ ...selection.value, view: next });
    },
    pick,
    pickCompile,
    pickFinding(index: number, next?: View): void {
      const finding = run.findings[index];
      const name = functionFor(finding?.compile, finding?.call);
      select({ view: next ?? selection.value.view, finding: index, function: name });
    },
    /** Sets some variables, and leaves the others. One that is back at its recorded value is no longer a setting. */
    set(changes: Iterable<readonly [string, Scalar]>): void {
      const next = new Map(settings.value);
      for (const [name, value] of changes) {
        if (!base.value || !recorded.value.has(name)) continue;
        // Naming both of its sizes is what keeps a tie undone.
        const own = ties.value.filter((tie) => tie.size === name || tie.leader === name);
        const isUntied = own.some((tie) => next.has(tie.size) && next.has(tie.leader));
        for (const tie of own) if (tie.leader === name && !next.has(name)) next.delete(tie.size);
        if (!isUntied && !base.value.follows.has(name) && equal(value, recorded.value.get(name))) next.delete(name);
        else next.set(name, value);
      }
      settings.value = next;
    },
    untie({ size, leader }: Tie): void {
      const now = [size, leader].map((name) => [name, point.value?.values.get(name) ?? null] as const);
      settings.value = new Map([...settings.value, ...now]);
    },
    /** Moves to a function, and to sizes of it. */
    goTo(name: string | undefined, sizes: Scalars): void {
      batch(() => {
        const [rank, { view, finding }] = [rankOf(run, name), selection.value];
        const elsewhere = rank !== undefined && rank !== focus.value.compile?.rank;
        const kept = elsewhere ? { view, finding, compile: lastCall(run, name)?.compile } : selection.value;
        if (name && name !== base.value?.function) select({ ...kept, function: name });
        const known = new Map([...sizes].filter(([variable]) => recorded.value.has(variable)));
        settings.value = withoutFollowers(ties.value, recorded.value, known);
      });
    },
  };
}

export const StoreContext = createContext<Store | undefined>(undefined);

export function useStore(): Store {
  return useContext(StoreContext) as Store;
}

/** Like `useState`, for a setting that has to outlast its view. */
export function useLook<Key extends keyof Looks>(key: Key): [Looks[Key], (value: Looks[Key]) => void] {
  const { looks } = useStore();
  return [looks.value[key], (value) => void (looks.value = { ...looks.value, [key]: value })];
}
