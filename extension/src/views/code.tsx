/** The user's source, the nodes by kernel, and the generated code, side by side. Picking in one lights the others. */

import type { ComponentChildren } from "preact";
import { useLayoutEffect, useMemo, useState } from "preact/hooks";
import { opLabel } from "../graph/describe";
import { faults, graphsIn, inCallOrder, listingLines } from "../graph/provenance";
import { codeStage, isGenerated, loweredStage, spansOf, type Work, workIn } from "../graph/work";
import { groupBy, memo } from "../memo";
import type { Compile, Graph, GraphNode, Kernel, Listing, Run, Source } from "../model/types";
import { baseName, duration, lines, plural, stageLabel } from "../model/words";
import { descend } from "../state/selection";
import { useLook, useStore } from "../state/store";
import { Badge, Choice, classes, CompileChoice, Lacking, Prose, Search, SourceLink, toneOf } from "./bits";
import { Highlighted, languageOf, lineLanguages } from "./highlight";
import { Rows } from "./rows";

const LINE_HEIGHT = 18;
const LONGEST_LINE = 1000;
const PERHAPS = "may compute:";

function Pane({ title, children }: { title: ComponentChildren; children: ComponentChildren }) {
  return (
    <section class="cd-pane">
      <div class="cd-bar">{title}</div>
      {children}
    </section>
  );
}

interface LinesProps {
  label: string;
  texts: string[];
  /** The number of each line, where the text has gaps. */
  numbers?: number[];
  language: string;
  picked?: number;
  lit: ReadonlySet<number>;
  /** The lines that lead somewhere. */
  linked?: ReadonlySet<number>;
  reveal?: number;
  onPick(line: number): void;
}

function Lines({ label, texts, numbers, language, picked, lit, linked, reveal, onPick }: LinesProps) {
  const languages = useMemo(() => lineLanguages(texts, language), [texts, language]);
  const longest = useMemo(() => texts.reduce((most, text) => Math.max(most, text.length), 0), [texts]);
  const numberOf = (index: number) => numbers?.[index] ?? index + 1;
  const indexOf = (line = 0) => (numbers ? numbers.indexOf(line) : line - 1);
  return (
    <Rows
      label={label}
      class="cd-mono cd-lines"
      count={texts.length}
      rowHeight={LINE_HEIGHT}
      columns={Math.min(longest, LONGEST_LINE) + 9}
      picked={indexOf(picked)}
      reveal={indexOf(picked ?? reveal)}
      rowClass={(index) => classes(lit.has(numberOf(index)) && "cd-lit", linked?.has(numberOf(index)) && "cd-linked")}
      onPick={(index) => onPick(numberOf(index))}
      row={(index) => (
        <>
          <span class="cd-gutter">{numberOf(index)}</span>
          <span>
            <Highlighted text={texts[index]?.slice(0, LONGEST_LINE) ?? ""} language={languages[index] ?? language} />
          </span>
        </>
      )}
    />
  );
}

/** Every line that the compile refers to, by file. */
const sourcesOf = memo((compile: Compile) => {
  const nodes = compile.stages.flatMap(({ graph, is_pass }) => (graph && !is_pass ? everyNode(graph) : []));
  const owners = [...nodes.filter((node) => node.kind !== "input"), ...compile.breaks];
  return groupBy(
    owners.flatMap((each) => each.source ?? []),
    (source) => source.file,
  );
});

function everyNode(graph: Graph): GraphNode[] {
  return graphsIn(graph).flatMap(([each]) => each.nodes);
}

/** A file's text; where the recording lacks that, the lines that it quotes. */
function textOf(run: Run, file: string, quoted: Source[]): { texts: string[]; numbers?: number[] } {
  const whole = run.files.get(file);
  if (whole !== undefined) return { texts: lines(whole) };
  const blamed = run.findings.flatMap((finding) => [finding.source ?? [], finding.related].flat());
  const guarded = run.compiles.flatMap((compile) => compile.guards.flatMap((guard) => guard.source ?? []));
  const own = [...blamed, ...guarded, ...quoted].filter((source) => source.file === file && source.text);
  const known = [...new Map(own.map((source) => [source.line, source.text ?? ""]))].sort(([a], [b]) => a - b);
  return { texts: known.map(([, text]) => text), numbers: known.map(([line]) => line) };
}

function SourcePane({ compile, stage }: { compile?: Compile; stage: number }) {
  const store = useStore();
  const { sources } = store.trail.value;
  const byFile = compile ? sourcesOf(compile) : new Map<string, Source[]>();
  const [chosen, setChosen] = useState<string>();
  useLayoutEffect(() => setChosen(undefined), [sources]);
  const files = [...new Set([...byFile.keys(), ...store.run.files.keys(), ...sources.map((source) => source.file)])];
  const file = chosen ?? sources[0]?.file ?? files[0] ?? "";
  const quoted = byFile.get(file);
  const { texts, numbers } = useMemo(() => textOf(store.run, file, quoted ?? []), [store, file, quoted]);
  const linked = useMemo(() => new Set(quoted?.map((source) => source.line)), [quoted]);
  const here = sources.filter((source) => source.file === file);
  const selection = store.selection.value;
  if (!files.length) {
    return (
      <Pane title={<h4>Source</h4>}>
        <p class="cd-empty">The recording holds none of your source.</p>
      </Pane>
    );
  }
  const title = (
    <>
      <h4>Source</h4>
      {files.length > 1 && (
        <Choice
          label="File"
          value={file}
          options={files.map((each) => [each, baseName(each)] as const)}
          onChange={setChosen}
        />
      )}
      {numbers && <span class="cd-muted cd-ellipsis">quoted lines only</span>}
      <span class="cd-spacer" />
      <SourceLink source={here[0] ?? quoted?.[0] ?? { file, line: 1 }} />
    </>
  );
  return (
    <Pane title={title}>
      <Lines
        key={file}
        label="Source"
        language={languageOf(file)}
        {...{ texts, numbers, linked }}
        picked={selection.file === file ? selection.line : undefined}
        lit={new Set(here.map((source) => source.line))}
        reveal={here[0]?.line ?? quoted?.[0]?.line}
        onPick={(line) => store.pick({ stage: stage < 0 ? undefined : stage, file, line })}
      />
    </Pane>
  );
}

type Entry =
  { node: GraphNode; path: string[]; within?: Kernel } | { heading: string; kernel?: Kernel; isNote?: boolean };

/** Whether a source gives generated kernels without the nodes that they compute. */
function isUntied(kernels: Kernel[] = []): boolean {
  return kernels.some((kernel) => isGenerated(kernel) && !kernel.nodes.length);
}

/** How a kernel was tuned, and its lines where only they are known of what it computes. */
function notesOn({ tuning, sources, nodes }: Kernel): string[] {
  const timings = [...(tuning?.timings ?? [])].sort(([, a], [, b]) => a - b);
  const facts = [
    tuning?.candidates && plural(tuning.candidates, "configuration"),
    tuning?.cache && `tuning cache: ${tuning.cache}`,
    tuning?.compile_seconds && `built in ${duration(tuning.compile_seconds)}`,
  ];
  return [
    tuning?.chosen ? `chosen: ${tuning.chosen}` : "",
    facts.filter(Boolean).join(" · "),
    ...timings.map(([config, seconds]) => `${duration(seconds)} with ${config}`),
    ...(nodes.length || !sources.length ? [] : [PERHAPS]),
    ...(nodes.length ? [] : sources.map(({ file, line, text }) => `${baseName(file)}:${line}  ${text ?? ""}`)),
  ].filter(Boolean);
}

/** Each call of a kernel with the nodes that it computes, and then the ops that are in none. */
function entriesOf(graph: Graph, listing: Listing | undefined, work: Work): Entry[] {
  const kernels = listing?.kernels ?? [];
  const used = new Set(kernels.flatMap((kernel) => [...work.nodesOf(kernel), ...work.candidatesOf(kernel)]));
  const rest = graphsIn(graph).flatMap(([each, path]) =>
    each.nodes.filter((node) => node.kind === "op" && !used.has(node)).map((node) => ({ node, path })),
  );
  const grouped = inCallOrder(kernels).flatMap((kernel) => {
    const note = (heading: string) => ({ heading, kernel, isNote: true });
    const member = (node: GraphNode) => ({ node, path: kernel.subgraph, within: kernel });
    const candidates = work.candidatesOf(kernel);
    return [
      { heading: [...kernel.subgraph, kernel.name].join(" › "), kernel },
      ...notesOn(kernel).map(note),
      ...work.nodesOf(kernel).map(member),
      ...(candidates.length ? [note(PERHAPS), ...candidates.map(member)] : []),
    ];
  });
  const isKnown = listing?.exact && kernels.every((kernel) => kernel.nodes.length);
  const heading = isKnown ? "In no kernel" : "Kernel not known";
  return [...grouped, ...(kernels.length && rest.length ? [{ heading }] : []), ...rest];
}

/** The line that stands for one call alone. Its definition is that of other calls too. */
function callLine(kernel: Kernel | undefined): number | undefined {
  return kernel && spansOf(kernel).at(-1)?.[0];
}

function NodesPane({ compile, stage }: { compile: Compile; stage: number }) {
  const store = useStore();
  const { graph, backward = false } = compile.stages[stage] ?? {};
  const code = codeStage(compile, backward);
  const listing = compile.stages[code]?.listing;
  const kernels = listing?.kernels;
  const work = workIn(compile, backward);
  const entries = useMemo(() => (graph ? entriesOf(graph, listing, work) : []), [graph, listing, work]);
  const blamed = useMemo(() => graph && faults(store.run, compile, graph), [store, compile, graph]);
  // A node can be in several kernels, so the selection alone does not say which row was picked.
  const [last, setLast] = useState(-1);
  if (!graph) return null;
  const focus = store.focus.value;
  const trail = store.trail.value;
  const isPicked = (entry: Entry | undefined) =>
    entry !== undefined &&
    ("node" in entry
      ? entry.node === focus.node
      : focus.stage === code && !focus.node && focus.listingLine === callLine(entry.kernel));
  const isLit = (entry: Entry | undefined) =>
    entry !== undefined && "node" in entry && trail.nodes(descend(graph, entry.path) ?? graph).has(entry.node);
  const picked = isPicked(entries[last]) ? last : entries.findIndex((entry) => "node" in entry && isPicked(entry));
  const onPick = (index: number) => {
    const entry = entries[index] as Entry;
    setLast(index);
    if ("node" in entry)
      store.pick({ stage, subgraph: entry.path.length ? entry.path : undefined, node: entry.node.name });
    else store.pick({ stage: code, line: callLine(entry.kernel) });
  };
  const row = (index: number) => {
    const entry = entries[index] as Entry;
    if (!("node" in entry)) {
      const { heading, kernel, isNote } = entry;
      if (isNote) {
        return (
          <span class="cd-ellipsis cd-muted" title={heading}>
            {heading}
          </span>
        );
      }
      const count = kernel && isGenerated(kernel) ? work.nodesOf(kernel).length : 0;
      const fused = count > 1;
      const isWhole = kernel && !work.candidatesOf(kernel).length;
      return (
        <>
          <b class="cd-ellipsis" title={heading}>
            {heading}
          </b>
          <span class="cd-spacer" />
          {kernel && (
            <Badge tone={fused ? "good" : toneOf(kernel.kind)}>
              {fused ? `${count}${isWhole ? "" : "+"} fused` : kernel.kind}
            </Badge>
          )}
        </>
      );
    }
    const { node } = entry;
    const buffers = work.buffersOf(node).filter((buffer) => !entry.within || entry.within.buffers.includes(buffer));
    const pickBuffer = (event: Event, buffer: string) => (event.stopPropagation(), store.pick({ stage, buffer }));
    return (
      <>
        <span class="cd-ellipsis" title={`${node.name} = ${node.op}(${node.args})`}>
          {opLabel(node)} <span class="cd-muted">{node.name}</span>
        </span>
        <span class="cd-spacer" />
        {blamed?.has(node) && <Badge tone="bad">{blamed.get(node)}</Badge>}
        {!buffers.length && !blamed?.has(node) && <span class="cd-muted">{node.lowering?.kind}</span>}
        {buffers.slice(0, 2).map((buffer) => (
          <button
            key={buffer}
            type="button"
            class="cd-chip"
            tabIndex={node === focus.node ? 0 : -1}
            aria-pressed={buffer === focus.buffer}
            onClick={(event) => pickBuffer(event, buffer)}
          >
            {buffer}
          </button>
        ))}
      </>
    );
  };
  const counts = groupBy(kernels ?? [], (kernel) => (isGenerated(kernel) ? "generated" : kernel.kind));
  const summary = [...counts].map(([kind, group]) => `${group.length} ${kind}`).join(" · ");
  return (
    <Pane
      title={
        <>
          <h4>{kernels ? "Kernels" : "Nodes"}</h4>
          <span class="cd-muted cd-ellipsis">{summary || compile.stages[stage]?.title}</span>
        </>
      }
    >
      <Rows
        label="Nodes by kernel"
        class="cd-mono"
        count={entries.length}
        rowHeight={22}
        picked={picked}
        reveal={picked >= 0 ? picked : entries.findIndex(isLit)}
        rowClass={(index) =>
          classes(
            isLit(entries[index]) && "cd-lit",
            ["node", "isNote"].some((key) => key in (entries[index] ?? {})) ? kernels && "cd-member" : "cd-kernel",
          )
        }
        {...{ row, onPick }}
      />
    </Pane>
  );
}

function ListingPane({ stage, listing, title }: { stage: number; listing: Listing; title: ComponentChildren }) {
  const store = useStore();
  const [query, setQuery] = useLook("codeSearch");
  const texts = listingLines(listing);
  const focus = store.focus.value;
  const picked = focus.stage === stage ? focus.listingLine : undefined;
  const matches = useMemo(
    () =>
      query
        ? texts.flatMap((text, index) => (text.toLowerCase().includes(query.toLowerCase()) ? [index + 1] : []))
        : [],
    [texts, query],
  );
  const lit = query ? new Set(matches) : store.trail.value.lines(stage);
  const onPick = (line?: number) => store.pick({ stage, line });
  const next = () => onPick(matches.find((line) => line > (picked ?? 0)) ?? matches[0]);
  const [first] = lit;
  const bar = (
    <>
      {title}
      <span class="cd-spacer" />
      {query && <span class="cd-muted cd-ellipsis">{plural(matches.length, "line")}</span>}
      <Search label="Search code" value={query} onChange={setQuery} onEnter={next} />
    </>
  );
  return (
    <Pane title={bar}>
      <Lines
        label="Generated code"
        language={listing.language}
        reveal={first ?? listing.kernels[0]?.lines[0]?.[0]}
        {...{ texts, picked, lit, onPick }}
      />
    </Pane>
  );
}

/** The listing to show beside a stage: its own, else the code that was generated in the same direction. */
function listingFor(compile: Compile, stage: number, backward: boolean): number {
  const own = compile.stages[stage];
  if (own?.listing) return stage;
  const candidates = compile.stages.filter((each) => each.listing);
  const alike = candidates.filter((each) => each.backward === backward);
  const best = alike.findLast((each) => each.listing?.language !== "bytecode") ?? alike.at(-1);
  return best ? compile.stages.indexOf(best) : -1;
}

function guidance(run: Run, compile: Compile, stage: number): string {
  const { listing, backward } = compile.stages[stage] ?? {};
  if (compile.cache === "hit" && !listing?.kernels.some((kernel) => kernel.nodes.length)) {
    return "A disk cache served this compile, so its code cannot be tied to its nodes. Record with `--cold` for that.";
  }
  if (isUntied(listing?.kernels) && ["trace", "log"].includes(run.origin)) {
    return backward
      ? "This log lacks provenance, which ties kernels to nodes. For backward code, record with `compdbg run --cold`."
      : "This log lacks provenance, which ties kernels to nodes. To get it, trace again with `INDUCTOR_PROVENANCE=1`.";
  }
  if (listing && !listing.exact && listing.kernels.some((kernel) => isGenerated(kernel) && kernel.nodes.length)) {
    return "Pick a line or a node. Only certain ties to kernels light up; for all, record with `compdbg run --cold`.";
  }
  return "Pick a line, a node or a buffer, and what belongs to it lights up.";
}

export function CodeView() {
  const store = useStore();
  const { compile, stage: picked, backward } = store.focus.value;
  const natural = compile ? listingFor(compile, picked, backward) : -1;
  const [chosen, setChosen] = useState<number>();
  useLayoutEffect(() => setChosen(undefined), [compile, natural]);
  const stage = chosen !== undefined && compile?.stages[chosen]?.listing ? chosen : natural;
  const listing = compile?.stages[stage]?.listing;
  const lowered = compile ? loweredStage(compile, compile.stages[stage]?.backward ?? backward) : -1;
  const options = (compile?.stages ?? []).flatMap((each, index) =>
    each.listing ? [[index, stageLabel(each)] as const] : [],
  );
  const failed = compile?.failure?.stage;
  return (
    <>
      {compile && (
        <div class="cd-toolbar">
          <CompileChoice compile={compile} />
          <span class="cd-muted cd-advice">
            <Prose text={guidance(store.run, compile, stage)} />
          </span>
        </div>
      )}
      <div class="cd-panes">
        <div>
          <SourcePane compile={compile} stage={listing ? stage : lowered} />
          {compile && <NodesPane key={`${compile.id} ${lowered}`} compile={compile} stage={lowered} />}
        </div>
        {listing ? (
          <ListingPane
            key={listing}
            {...{ stage, listing }}
            title={<Choice label="Listing" value={stage} options={options} onChange={setChosen} />}
          />
        ) : (
          <Pane title={<h4>Generated code</h4>}>
            <Lacking>
              {failed
                ? `Compile ${compile.id} failed in ${failed}, and left no code.`
                : backward
                  ? "The recording holds no backward code. torch compiles it when backward is first called."
                  : "The recording holds no generated code."}
            </Lacking>
          </Pane>
        )}
      </div>
    </>
  );
}
