/** The whole panel: the diagnosis, the sizes and their verdict, and a tab for each view. */

import { type ComponentChildren, type RefObject, render } from "preact";
import { useErrorBoundary, useLayoutEffect, useRef } from "preact/hooks";
import { shared } from "../hosts/shared";
import { callsMade, duration, plural } from "../model/words";
import { type View, VIEWS } from "../state/selection";
import { isActive, type Store, StoreContext, useStore } from "../state/store";
import style from "../style/index.css?text";
import { Badge, classes, IconButton, RankChoice } from "./bits";
import { CodeView } from "./code";
import { Diagnosis } from "./diagnosis";
import { FixesView } from "./fixes";
import { GraphView } from "./graph";
import { GuardsView } from "./guards";
import { MapView } from "./map";
import { Overview } from "./overview";
import { useUniqueId } from "./rows";
import { ShapesView } from "./shapes";
import { Sizes } from "./sizes";
import { TimeView } from "./time";
import { Verdict } from "./verdict";

const TABS: Record<View, [string, () => ComponentChildren]> = {
  overview: ["Overview", Overview],
  graph: ["Graph", GraphView],
  code: ["Code", CodeView],
  guards: ["Guards", GuardsView],
  shapes: ["Shapes", ShapesView],
  map: ["Size map", MapView],
  time: ["Time", TimeView],
  fixes: ["Fixes", FixesView],
};

/** A fault in one part, such as from a damaged recording, costs only that part. */
function Contained({ children }: { children: ComponentChildren }) {
  const [error] = useErrorBoundary((thrown) => console.error(thrown));
  return error ? <p class="cd-empty">This part cannot be shown: {String(error)}</p> : <>{children}</>;
}

function FailingCount() {
  const failed = useStore().prediction.value?.match?.failed.length;
  return failed ? <Badge tone="bad">{failed} false</Badge> : null;
}

function Tabs({ fill }: { fill: boolean }) {
  const store = useStore();
  const id = useUniqueId();
  const bar = useRef<HTMLDivElement>(null);
  const view = store.view.value;
  const [, Content] = TABS[view] ?? TABS.overview;
  const onKeyDown = (event: KeyboardEvent) => {
    const at = VIEWS.indexOf(view);
    const to = { ArrowRight: at + 1, ArrowLeft: at - 1, Home: 0, End: -1 }[event.key];
    if (to === undefined) return;
    event.preventDefault();
    const next = (to + VIEWS.length) % VIEWS.length;
    store.show(VIEWS[next] as View);
    (bar.current?.children[next] as HTMLElement).focus();
  };
  // A link in the diagnosis can open a view that lies below the fold.
  useLayoutEffect(() => {
    const root = bar.current?.closest(".cd");
    if (root?.matches(":focus-within") && !bar.current?.matches(":focus-within")) {
      root.querySelector(".cd-view")?.scrollIntoView({ block: "nearest" });
    }
  }, [view]);
  const { run, history } = store;
  const seconds = run.compiles.reduce((sum, compile) => sum + (compile.seconds ?? 0), 0);
  const calls = callsMade(run).length && Math.max(run.call_count, run.calls.length);
  const totals = [calls && plural(calls, "call"), plural(run.compiles.length, "compile"), seconds && duration(seconds)];
  const title = store.base.peek()?.function ?? run.compiles[0]?.function ?? "compdbg";
  const openTab = () =>
    shared.shell?.openTab?.((element, options) => mountPanel(store, element, options), title, bar.current as Element);
  return (
    <>
      <div class="cd-tabs">
        <IconButton icon="left" label="Back" idle={!history.past.value.length} onClick={history.back} />
        <IconButton icon="right" label="Forward" idle={!history.future.value.length} onClick={history.forward} />
        <div ref={bar} role="tablist" aria-label="Views" onKeyDown={onKeyDown}>
          {VIEWS.map((each) => (
            <button
              key={each}
              id={`${id}-${each}`}
              type="button"
              role="tab"
              aria-selected={each === view}
              aria-controls={id}
              tabIndex={each === view ? 0 : -1}
              onClick={() => store.show(each)}
            >
              {TABS[each][0]}
              {each === "guards" && <FailingCount />}
            </button>
          ))}
        </div>
        <RankChoice />
        <span class="cd-totals">{totals.filter(Boolean).join(" · ")}</span>
        {shared.shell?.openTab && !fill && <IconButton icon="open" label="Open in a tab" onClick={openTab} />}
      </div>
      <div id={id} class={`cd-view cd-view-${view}`} role="tabpanel" tabIndex={-1} aria-labelledby={`${id}-${view}`}>
        <Contained key={view}>
          <Content />
        </Contained>
      </div>
    </>
  );
}

/** Where a step takes away the element that has the keyboard's focus, the view gets it, and not the page. */
function useKeptFocus(root: RefObject<HTMLElement>): void {
  useLayoutEffect(() => {
    const panel = root.current as HTMLElement;
    let holder: Element | undefined;
    const note = (event: Event) =>
      (holder = panel.contains(event.target as Node) ? (event.target as Element) : undefined);
    const observer = new MutationObserver(() => {
      if (!holder || holder.isConnected || document.activeElement !== document.body) return;
      const view = panel.querySelector<HTMLElement>(".cd-view");
      (view?.querySelector<HTMLElement>("[role=listbox]") ?? view)?.focus({ preventScroll: true });
    });
    observer.observe(panel, { childList: true, subtree: true });
    for (const type of ["focusin", "pointerdown"]) document.addEventListener(type, note, true);
    return () => {
      observer.disconnect();
      for (const type of ["focusin", "pointerdown"]) document.removeEventListener(type, note, true);
    };
  }, [root]);
}

function Panel({ fill }: { fill: boolean }) {
  const root = useRef<HTMLElement>(null);
  const { history, host, job } = useStore();
  useKeptFocus(root);
  useLayoutEffect(
    () =>
      shared.shell?.onInterrupt?.(
        root.current as Element,
        () => isActive(job.value) && host.kernel?.cancel("Interrupted."),
      ),
    [host, job],
  );
  const onKeyDown = (event: KeyboardEvent) => {
    const move = event.altKey && { ArrowLeft: history.back, ArrowRight: history.forward }[event.key];
    history.setWalking(!move && /^(Arrow|Page|Home|End)/.test(event.key));
    // In a field, a Mac moves by words with these keys.
    if (!move || event.target instanceof HTMLInputElement) return;
    event.preventDefault();
    event.stopPropagation();
    move();
  };
  // JupyterLab takes plain keys, such as the arrows, for its own commands unless this attribute is set. It listens on
  // the document, so the window hears first. Chords, such as the one that saves, stay JupyterLab's.
  useLayoutEffect(() => {
    const claim = ({ ctrlKey, metaKey, altKey, shiftKey, key }: KeyboardEvent) => {
      const chord = ctrlKey || metaKey || altKey || (shiftKey && key === "Enter");
      root.current?.toggleAttribute("data-lm-suppress-shortcuts", !chord);
    };
    window.addEventListener("keydown", claim, true);
    return () => window.removeEventListener("keydown", claim, true);
  }, []);
  return (
    <section
      ref={root}
      class={classes("cd", fill && "cd-fill")}
      aria-label="compdbg"
      onKeyDownCapture={onKeyDown}
      onPointerDownCapture={() => history.setWalking(false)}
    >
      <style>{style}</style>
      {[Diagnosis, Sizes, Verdict].map((Part, index) => (
        <Contained key={index}>
          <Part />
        </Contained>
      ))}
      <Tabs fill={fill} />
    </section>
  );
}

/** With `fill`, the panel takes the height of its element, as in a tab or a page of its own. */
export function mountPanel(store: Store, element: HTMLElement, { fill = false } = {}): () => void {
  render(
    <StoreContext.Provider value={store}>
      <Panel fill={fill} />
    </StoreContext.Provider>,
    element,
  );
  return () => render(null, element);
}
