/** A compile's guards: those about shapes first, each with its truth at the chosen sizes; then all the others. */

import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { namesOfSize } from "../graph/provenance";
import { groupBy } from "../memo";
import type { Compile, Guard } from "../model/types";
import { place, plural } from "../model/words";
import { variables } from "../shapes/expr";
import { showValue } from "../shapes/printing";
import { useLook, useStore } from "../state/store";
import { closestEarlier, compiledFor, type Frame } from "../whatif/frame";
import type { Match } from "../whatif/matching";
import * as bits from "./bits";
import { Rows } from "./rows";
import { ExpressionTree } from "./tree";

export const CAUSES = new Map(
  Object.entries({
    static: "static size",
    zero_one: "0 and 1 compile apart",
    duck: "equal in the first call",
    layout: "memory layout",
    marked: "marked range",
    required: "asserted",
    cache: "from the disk cache",
  }),
);

/** True, false, null if not known, or undefined if no size decides it. */
function holds(frame: Frame, index: number): boolean | null | undefined {
  const { compile, failed, undecided } = frame.match;
  if (failed.includes(index)) return false;
  return undecided.includes(index) ? null : compile.guards[index]?.expr === undefined ? undefined : true;
}

function Origin({ guard, compile }: { guard: Guard; compile: Compile }) {
  return (
    <>
      {guard.expr !== undefined && <ExpressionTree expr={guard.expr} compile={compile} depth={3} />}
      {guard.source && <bits.SourceLine source={guard.source} compile={compile.id} />}
      {guard.compiler_source && <bits.CompilerLine source={guard.compiler_source} />}
      {guard.op && (
        <p class="cd-muted">
          Added for <code>{guard.op}</code>
        </p>
      )}
      {guard.expr === undefined && <p class="cd-muted">No size decides this guard, so a verdict assumes it.</p>}
      {guard.fatal && <p class="cd-muted">It runs as machine code, where a division by zero kills the process.</p>}
    </>
  );
}

function GuardRow({ compile, index, mark }: { compile: Compile; index: number; mark?: preact.ComponentChildren }) {
  const store = useStore();
  const frame = store.frame(compile);
  const guard = compile.guards[index] as Guard;
  const selection = store.selection.value;
  const own = compile === store.focus.value.compile;
  const [unfolded, setUnfolded] = useState(false);
  const open = own ? selection.guard === index : unfolded;
  const toggle = () => (own ? store.pick({ guard: open ? undefined : index }) : setUnfolded(!open));
  const names = variables(guard.expr ?? 0);
  const values = names.slice(0, 4).map((name) => showValue(frame.values.get(name)));
  const state = holds(frame, index);
  const { size, node } = store.focus.value;
  const lines = store.trail.value.sources;
  const onLine =
    (node || selection.file) && lines.some((s) => s.line === guard.source?.line && s.file === guard.source.file);
  const lit =
    (size !== undefined && namesOfSize(compile, size).some((name) => names.includes(name))) ||
    (Boolean(onLine) && guard.cause === "decision");
  return (
    <div class={bits.classes("cd-guard", state === false && "cd-false", lit && "cd-lit", open && "cd-open")}>
      <div class="cd-guard-line">
        <bits.Truth holds={state} />
        <bits.Toggle open={open} onToggle={toggle}>
          {mark}
          <code>{guard.text}</code>
        </bits.Toggle>
        <code class="cd-ellipsis cd-muted" title={values.map((value, at) => `${names[at]} = ${value}`).join(", ")}>
          {values.join(", ")}
        </code>
        <span class="cd-ellipsis">
          {guard.stage}
          {guard.backward && ", backward"}
          {guard.cause && guard.cause !== "decision" && (
            <span class="cd-muted">
              {guard.stage && " · "}
              {CAUSES.get(guard.cause) ?? guard.cause}
            </span>
          )}
          {guard.cause === "decision" && guard.compiler_source && (
            <span class="cd-muted"> · {place(guard.compiler_source)}</span>
          )}
        </span>
        <span class="cd-ellipsis">
          {guard.source && <bits.SourceLink source={guard.source} compile={compile.id} />}
        </span>
      </div>
      {open && (
        <div class="cd-guard-detail">
          <Origin guard={guard} compile={compile} />
        </div>
      )}
    </div>
  );
}

function GuardTable({ children }: { children: preact.ComponentChildren }) {
  return (
    <div class="cd-guards">
      <div class="cd-guard-line cd-heading">
        <span>Now</span>
        <span>Guard</span>
        <span>Reads</span>
        <span>Added in</span>
        <span>Your line</span>
      </div>
      {children}
    </div>
  );
}

function ShapeGuards({ compile, indexes }: { compile: Compile; indexes: number[] }) {
  const store = useStore();
  const [limit, more] = bits.useLimit(indexes.length, 24);
  const { failed } = store.frame(compile).match;
  const wanted = new Set([...failed.slice(0, limit), store.selection.value.guard]);
  return (
    <>
      <GuardTable>
        {indexes
          .filter((index, position) => position < limit || wanted.has(index))
          .map((index) => (
            <GuardRow key={index} compile={compile} index={index} />
          ))}
      </GuardTable>
      {more}
    </>
  );
}

function OtherGuards({ compile, indexes, query }: { compile: Compile; indexes: number[]; query: string }) {
  const store = useStore();
  const frame = store.frame(compile);
  const kinds = useMemo(
    () => groupBy(indexes, (index): string => compile.guards[index]?.kind ?? ""),
    [compile, indexes],
  );
  const picked = store.selection.value.guard ?? -1;
  const [chosen, setChosen] = useState<string | undefined>(
    indexes.includes(picked) ? compile.guards[picked]?.kind : undefined,
  );
  const shown = kinds.get(chosen ?? "") ?? (query ? indexes : []);
  const failing = groupBy(frame.match.failed, (index): string => compile.guards[index]?.kind ?? "");
  return (
    <section>
      <div class="cd-bar cd-wrap">
        <h4>Other guards</h4>
        {[...kinds].map(([kind, group]) => (
          <button
            key={kind}
            type="button"
            class="cd-chip"
            aria-pressed={kind === chosen}
            onClick={() => setChosen(kind === chosen ? undefined : kind)}
          >
            {kind} <span class="cd-muted">{group.length.toLocaleString("en-US")}</span>
            {failing.has(kind) && <bits.Badge tone="bad">{failing.get(kind)?.length} false</bits.Badge>}
          </button>
        ))}
      </div>
      {shown.length > 0 && (
        <bits.Boxed height={Math.min(shown.length, 10) * 24 + 2}>
          <Rows
            label="Other guards"
            count={shown.length}
            rowHeight={24}
            picked={shown.indexOf(picked)}
            onPick={(position) => store.pick({ guard: shown[position] })}
            row={(position) => (
              <>
                <bits.Truth holds={holds(frame, shown[position] ?? -1)} />
                <code class="cd-ellipsis">{compile.guards[shown[position] ?? -1]?.text}</code>
              </>
            )}
          />
        </bits.Boxed>
      )}
      {shown.includes(picked) && (
        <div class="cd-guard-detail">
          <code>{compile.guards[picked]?.text}</code>
          <Origin guard={compile.guards[picked] as Guard} compile={compile} />
        </div>
      )}
    </section>
  );
}

function AllGuards({ compile, query }: { compile: Compile; query: string }) {
  const [shapes, others] = useMemo(() => {
    const words = query.toLowerCase().split(/\s+/);
    const fits = ({ text, stage, kind }: Guard) =>
      words.every((w) => `${text} ${stage} ${kind}`.toLowerCase().includes(w));
    const found = compile.guards.flatMap((guard, index) => (fits(guard) ? [index] : []));
    const groups = groupBy(found, (index) => compile.guards[index]?.kind === "shape");
    // Strides that merely follow from the sizes say the least.
    const routine = (index: number) => Number(compile.guards[index]?.cause === "layout");
    return [(groups.get(true) ?? []).sort((a, b) => routine(a) - routine(b)), groups.get(false) ?? []];
  }, [compile, query]);
  return (
    <>
      {shapes.length > 0 && <ShapeGuards compile={compile} indexes={shapes} />}
      {!shapes.length && <p class="cd-muted">{query ? "No shape guard matches." : "It has no guard on a shape."}</p>}
      {others.length > 0 && <OtherGuards compile={compile} indexes={others} query={query} />}
    </>
  );
}

function Difference({ compile, closest, query }: { compile: Compile; closest: Match; query: string }) {
  const old = closest.compile;
  const only = (own: Compile, other: Compile, always: number[]) => {
    const texts = new Set(other.guards.map((guard) => guard.text));
    return own.guards.flatMap(({ text }, index) =>
      (!texts.has(text) || always.includes(index)) && text.toLowerCase().includes(query.toLowerCase()) ? [index] : [],
    );
  };
  const failed = (index: number) => Number(closest.failed.includes(index));
  const removed = only(old, compile, closest.failed).sort((a, b) => failed(b) - failed(a));
  const added = only(compile, old, []);
  const [limit, more] = bits.useLimit(Math.max(removed.length, added.length), 16);
  const then = compiledFor(compile);
  const read = [...new Set(closest.failed.flatMap((index) => variables(old.guards[index]?.expr ?? 0)))].slice(0, 4);
  const had = read.map((name) => `${name} = ${showValue(then.get(name))}`).join(", ");
  const sign = (change: "added" | "removed") => <b class={`cd-sign cd-${change}`}>{change === "added" ? "+" : "−"}</b>;
  return (
    <>
      <p>
        Against {old.id}, the closest earlier compile.{" "}
        {closest.failed.length > 0 && `${plural(closest.failed.length, "guard")} of it failed`}
        {had && " on "}
        {had && <code>{had}</code>}
        {closest.failed.length > 0 && "."}
      </p>
      <GuardTable>
        {removed.length > 0 && <h5>Only in {old.id}</h5>}
        {removed.slice(0, limit).map((index) => (
          <GuardRow
            key={`old ${index}`}
            compile={old}
            index={index}
            mark={[sign("removed"), failed(index) ? <bits.Badge tone="warn">cause</bits.Badge> : null]}
          />
        ))}
        {added.length > 0 && <h5>Only in {compile.id}</h5>}
        {added.slice(0, limit).map((index) => (
          <GuardRow key={index} compile={compile} index={index} mark={sign("added")} />
        ))}
      </GuardTable>
      {more}
      {!removed.length && !added.length && <p class="cd-muted">Their guards read the same.</p>}
    </>
  );
}

function Guards({ compile }: { compile: Compile }) {
  const store = useStore();
  const [query, setQuery] = useLook("guardSearch");
  const closest = useMemo(() => closestEarlier(store.run, compile), [store, compile]);
  const picked = store.selection.value.guard;
  const [mode, setMode] = useLook("guards");
  const page = useRef<HTMLDivElement>(null);
  // A guard that was picked elsewhere may be one that the difference leaves out.
  useLayoutEffect(() => {
    if (picked !== undefined && !page.current?.querySelector(".cd-guard-detail")) setMode("all");
  }, [picked]);
  const comparable = closest && compile.guards.length > 0;
  const modes = [
    ["difference", `Difference from ${closest?.compile.id}`],
    ["all", `All ${compile.guards.length.toLocaleString("en-US")}`],
  ] as const;
  return (
    <>
      <div class="cd-toolbar">
        <bits.CompileChoice compile={compile} />
        {comparable && <bits.Segments label="Which guards" value={mode} options={modes} onChange={setMode} />}
        <span class="cd-spacer" />
        {!store.frame(compile).live && <bits.FrameNote compile={compile} />}
        <bits.Search label="Search guards" value={query} onChange={setQuery} />
      </div>
      <div ref={page} class="cd-page">
        {!compile.guards.length ? (
          <bits.Lacking>The recording holds no guard of compile {compile.id}.</bits.Lacking>
        ) : comparable && mode === "difference" ? (
          <Difference compile={compile} closest={closest} query={query} />
        ) : (
          <AllGuards compile={compile} query={query} />
        )}
        {compile.guards.length > 0 && (compile.failure || !compile.guards_known) && (
          <p class="cd-muted">
            {compile.guards_known
              ? "These are the guards that it had reached."
              : "The recording lacks some of its guards."}
          </p>
        )}
        {compile.reasons.length > 0 && (
          <bits.Fold title="The compiler's own account of this recompile">
            <pre class="cd-block">{compile.reasons.join("\n")}</pre>
          </bits.Fold>
        )}
      </div>
    </>
  );
}

export function GuardsView() {
  const { compile } = useStore().focus.value;
  return compile ? (
    <Guards key={compile.id} compile={compile} />
  ) : (
    <bits.Lacking>The recording holds no compile.</bits.Lacking>
  );
}
