/** One stage's graph, drawn or as a list, alone or against another. */

import { useMemo } from "preact/hooks";
import { concreteText, nodesByName, opLabel, search, shapeText } from "../graph/describe";
import { type Change, type DiffRow, diffStages, history, lineage, type Place } from "../graph/diff";
import { faults } from "../graph/provenance";
import { loweredStage } from "../graph/work";
import type { Compile, Graph, GraphNode, Run, Stage } from "../model/types";
import { plural, stageLabel } from "../model/words";
import { descend } from "../state/selection";
import { useLook, useStore } from "../state/store";
import { Badge, Choice, classes, CompileChoice, FrameNote, Lacking, Search, Segments } from "./bits";
import { Drawing, type Marks } from "./drawing";
import { Inspector } from "./inspector";
import { Rows } from "./rows";

const SIGNS: Record<Change, string> = { added: "+", removed: "−", moved: "→", changed: "~", same: "" };
const MODES = [
  ["drawing", "Drawing"],
  ["list", "List"],
] as const;

/** What a stage can be compared with: the others of its compile, and the like stage of each other compile. */
function comparable(run: Run, { compile, stage }: Place): [string, string, Place][] {
  const own = compile.stages[stage] as Stage;
  const directions = own.joint ? [false, true] : [own.backward];
  const related = new Set(directions.flatMap((backward) => lineage(compile, stage, backward)));
  const steps = [...related].filter((index) => index !== stage).sort((a, b) => a - b);
  const others = run.compiles.flatMap((other) => {
    const like = other.stages.findLastIndex((s) => s.graph && s.title === own.title && s.backward === own.backward);
    return other !== compile && like >= 0 ? [{ compile: other, stage: like }] : [];
  });
  const previous = steps.findLast((index) => index < stage);
  const found = [
    ...(previous === undefined ? [] : [["previous", "previous", { compile, stage: previous }]]),
    ...steps.map((index) => {
      const label = stageLabel(compile.stages[index] as Stage);
      return [`stage ${label}`, label, { compile, stage: index }];
    }),
    ...others.map((other) => [`compile ${other.compile.id}`, `compile ${other.compile.id}`, other]),
  ];
  return found as [string, string, Place][];
}

interface ListProps {
  compile: Compile;
  rows: DiffRow[];
  marks: Marks;
  picked?: GraphNode;
  reveal?: GraphNode;
  /** For an added or removed node, the stage or pass that did it. */
  blame(row: DiffRow): string | undefined;
  onPick(row: DiffRow): void;
}

function NodeList({ compile, rows, marks, picked, reveal, blame, onPick }: ListProps) {
  const { values } = useStore().frame(compile);
  const positions = useMemo(
    () =>
      new Map(
        rows.flatMap(
          (row, index) =>
            [
              [row.node, index],
              [row.before ?? row.node, index],
            ] as const,
        ),
      ),
    [rows],
  );
  const renderRow = (index: number) => {
    const row = rows[index] as DiffRow;
    const { node, change } = row;
    const fault = marks.faults.get(node);
    const note = blame(row) ?? (change === "removed" ? "" : concreteText(node, values));
    return (
      <>
        {marks.changes && (
          <b class="cd-sign" aria-label={change}>
            {SIGNS[change]}
          </b>
        )}
        <span class="cd-cell-name cd-ellipsis">{node.name}</span>
        <span class="cd-cell-op">
          {fault && <Badge tone="bad">{fault}</Badge>}
          {node.lowering?.kind === "fallback" && <Badge tone="warn">fallback</Badge>}
          <span class="cd-ellipsis">
            {node.kind !== "op" && <span class="cd-muted">{node.kind} </span>}
            {node.op && opLabel(node)}
            {node.kind === "op" && <span class="cd-muted">({node.args})</span>}
          </span>
        </span>
        <span class="cd-cell-shape cd-ellipsis" title={shapeText(node)}>
          {shapeText(node)}
        </span>
        <span class={classes("cd-cell-now", blame(row) ? "cd-blame" : "cd-ellipsis cd-live")} title={note}>
          {note}
        </span>
      </>
    );
  };
  return (
    <Rows
      label="Nodes"
      class={classes("cd-mono", marks.changes && "cd-diff")}
      count={rows.length}
      rowHeight={24}
      picked={(picked && positions.get(picked)) ?? -1}
      reveal={positions.get((picked ?? reveal) as GraphNode) ?? -1}
      rowClass={(index) =>
        rows[index] && classes(marks.lit.has(rows[index].node) && "cd-lit", `cd-${rows[index].change}`)
      }
      row={renderRow}
      onPick={(index) => onPick(rows[index] as DiffRow)}
    />
  );
}

function Breadcrumbs({ stage, path }: { stage: number; path: string[] }) {
  const store = useStore();
  return (
    <nav class="cd-bar" aria-label="Subgraph">
      {["Whole graph", ...path.slice(0, -1)].map((name, depth) => [
        <button
          key={depth}
          type="button"
          class="cd-link"
          onClick={() => store.pick({ stage, subgraph: path.slice(0, depth) })}
        >
          {name}
        </button>,
        "›",
      ])}
      <code>{path.at(-1)}</code>
    </nav>
  );
}

function StageGraph({ compile, stage, graph, path }: Place & { graph: Graph; path: string[] }) {
  const store = useStore();
  const [mode, setMode] = useLook("form");
  const [query, setQuery] = useLook("nodeSearch");
  const [neighbours, setFocused] = useLook("neighbours");
  const [against, setAgainst] = useLook("against");
  const [otherName, setOtherName] = useLook("otherNode");
  const [focus, trail] = [store.focus.value, store.trail.value];
  const focused = neighbours && focus.node !== undefined;

  const options = useMemo(() => comparable(store.run, { compile, stage }), [store, compile, stage]);
  const other = options.find(([key]) => key === against)?.[2];
  const otherGraph = other && descend(other.compile.stages[other.stage]?.graph, path);
  const otherNode = otherGraph && otherName ? nodesByName(otherGraph).get(otherName) : undefined;
  // Changes are told from the earlier to the later, whichever of the two is shown.
  const order = (place: Place) => store.run.compiles.indexOf(place.compile) + place.stage / place.compile.stages.length;
  const [earlier, later] = [{ compile, stage }, other ?? []].flat().sort((a, b) => order(a) - order(b));
  const diff = useMemo(
    () => earlier && later && diffStages(earlier, later, path)?.filter((row) => row.change !== "same"),
    [otherGraph, graph],
  );
  /** The row's node as this graph has it, if it does. */
  const ownNode = ({ node, before }: DiffRow) =>
    [node, before].find((each) => each && nodesByName(graph).get(each.name) === each);
  const rows = useMemo((): DiffRow[] => {
    if (!diff) return search(graph.nodes, query).map((node) => ({ node, change: "same" }));
    const found = new Set(
      search(
        diff.map((row) => row.node),
        query,
      ),
    );
    return diff.filter((row) => found.has(row.node));
  }, [graph, diff, query]);
  const blamed = useMemo(() => faults(store.run, compile, graph), [store, compile, graph]);
  const marks = useMemo(
    (): Marks => ({
      picked: focus.node,
      lit: query ? new Set(rows.map((row) => row.node)) : trail.nodes(graph),
      faults: blamed,
      changes: diff && new Map(diff.map((row) => [ownNode(row) ?? row.node, row.change])),
    }),
    [focus, trail, graph, query, rows, blamed, diff],
  );
  const [firstLit] = focus.size ? [] : trail.nodes(graph);
  const reveal = focus.node ?? firstLit ?? [...blamed.keys()][0];

  const pickNode = (node?: GraphNode) => {
    store.pick({ stage, subgraph: path.length ? path : undefined, node: node?.name });
    if (!node) setFocused(false);
  };
  const pickRow = (row: DiffRow) => {
    pickNode(ownNode(row));
    if (!ownNode(row)) setOtherName(row.node.name);
  };
  /** Goes to another stage, and keeps hold of what is picked. */
  const goTo = (index: number) => {
    const target = compile.stages[index]?.graph;
    const { file, line, size } = store.selection.value;
    const [node] = target && !file && !size ? trail.nodes(target) : [];
    store.pick({ stage: index, node: node?.name, file, line: file === undefined ? undefined : line, size });
  };
  const compare = (key: string) => {
    setAgainst(key);
    if (key) setMode("list");
  };
  const blame = ({ node, change }: DiffRow) => {
    if (!earlier || later?.compile !== earlier.compile || path.length) return undefined;
    if (change === "moved") return `in the ${compile.stages[later.stage]?.backward ? "forward" : "backward"} graph`;
    if (change !== "added" && change !== "removed") return undefined;
    const { made, removed } = history(compile, (change === "added" ? later : earlier).stage, node);
    const step = compile.stages[(change === "added" ? made : removed) ?? -1];
    const words = change === "added" ? ["first in", "made by"] : ["gone in", "removed by"];
    return step && `${words[Number(step.is_pass)]} ${step.title}`;
  };
  const nextMatch = () => {
    const own = rows.flatMap((row) => ownNode(row) ?? []);
    pickNode(own[(own.findIndex((node) => node === focus.node) + 1) % own.length]);
  };

  const count = (change: Change) => diff?.filter((row) => row.change === change).length;
  const kinds: Change[] = ["added", "removed", ...(count("moved") ? (["moved"] as const) : []), "changed"];
  const named = (place?: Place) =>
    place && (other?.compile === compile ? stageLabel(compile.stages[place.stage] as Stage) : place.compile.id);
  const summary = query
    ? `${plural(rows.length, "match", "matches")}; Enter goes to the next`
    : diff
      ? kinds.map((change) => `${count(change)} ${change}`).join(", ")
      : plural(graph.nodes.length, "node");
  const shown = focus.node
    ? { compile, stage, graph, node: focus.node }
    : other && otherGraph && otherNode && { ...other, graph: otherGraph, node: otherNode };
  const list = <NodeList {...{ compile, rows, marks, reveal, blame }} picked={shown?.node} onPick={pickRow} />;
  const stages = compile.stages.flatMap((each, index) => (each.graph ? [[index, stageLabel(each)] as const] : []));
  return (
    <>
      <div class="cd-toolbar">
        <CompileChoice compile={compile} />
        <Choice label="Stage" class="cd-wide" value={stage} options={stages} onChange={goTo} />
        {options.length > 0 && (
          <Choice
            label="Compare with"
            class="cd-wide"
            value={other ? against : ""}
            options={[["", "No comparison"], ...options.map(([key, text]) => [key, `Against ${text}`] as const)]}
            onChange={compare}
          />
        )}
        <span class="cd-spacer" />
        <Search label="Search nodes" value={query} onChange={setQuery} onEnter={nextMatch} />
        <Segments label="Form" value={mode} options={MODES} onChange={setMode} />
      </div>
      <div class="cd-split">
        <div class="cd-stage">
          {mode === "list" || !graph.nodes.length ? (
            list
          ) : (
            <Drawing key={graph} {...{ compile, graph, marks, reveal, focused }} onPick={pickNode}>
              {list}
            </Drawing>
          )}
          {mode === "list" && diff?.length === 0 && <p class="cd-overlay">The two graphs are the same.</p>}
        </div>
        {shown && (
          <Inspector
            key={shown.node}
            {...shown}
            {...{ path, focused }}
            fault={blamed.get(shown.node)}
            before={diff?.find((row) => row.node === shown.node)?.before}
            onFocus={focus.node && (() => (setFocused(!focused), setMode("drawing")))}
            onClose={() => pickNode()}
            onCompare={(index) => (goTo(index), compare("previous"))}
          />
        )}
      </div>
      <div class="cd-footer">
        {path.length > 0 && <Breadcrumbs stage={stage} path={path} />}
        <span>{summary}</span>
        {diff && (
          <span class="cd-muted">
            from {named(earlier)} to {named(later)}
          </span>
        )}
        {compile.cache === "hit" && <span class="cd-ellipsis">A disk cache hit hid the later stages</span>}
        <span class="cd-spacer" />
        <FrameNote compile={compile} />
      </div>
    </>
  );
}

export function GraphView() {
  const { compile, stage: picked, subgraph } = useStore().focus.value;
  if (!compile) return <Lacking>The recording holds no compile.</Lacking>;
  const own = compile.stages[picked];
  const stage = own?.graph ? picked : loweredStage(compile, own?.backward ?? false);
  const whole = compile.stages[stage]?.graph;
  const inner = descend(whole, subgraph);
  if (whole) return <StageGraph {...{ compile, stage }} graph={inner ?? whole} path={inner ? subgraph : []} />;
  return (
    <>
      <div class="cd-toolbar">
        <CompileChoice compile={compile} />
      </div>
      <Lacking>The recording holds no graph of compile {compile.id}.</Lacking>
    </>
  );
}
