/** Draws Graphviz's layout. The labels are ours, so they follow the theme and the sizes with no new layout. */

import { useSignalEffect } from "@preact/signals";
import type { ComponentChildren } from "preact";
import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { concreteText, shapeText } from "../graph/describe";
import type { Change } from "../graph/diff";
import { runGraphviz } from "../graph/engine";
import {
  foldedScene,
  type Group,
  groupsAround,
  isChip,
  isGroup,
  type Item,
  neighbourScene,
  openGroups,
} from "../graph/fold";
import { CHAR, type Layout, LINE, PADDING, readLayout, toDot } from "../graph/layout";
import type { Compile, Graph, GraphNode } from "../model/types";
import { clip, plural } from "../model/words";
import { useStore } from "../state/store";
import { classes } from "./bits";
import { Canvas } from "./canvas";
import { useUniqueId } from "./rows";

/** What sets some nodes apart from the others. */
export interface Marks {
  picked?: GraphNode;
  lit: ReadonlySet<GraphNode>;
  faults: ReadonlyMap<GraphNode, string>;
  changes?: ReadonlyMap<GraphNode, Change>;
}

type Box = Layout["boxes"][number];

function LiveShape({ node, compile, chars }: { node: GraphNode; compile: Compile; chars: number }) {
  const store = useStore();
  const ref = useRef<SVGTextElement>(null);
  // Straight to the text, since a change of size would otherwise render hundreds of components.
  useSignalEffect(() => {
    const text = clip(`= ${concreteText(node, store.frame(compile).values)}`, chars);
    if (ref.current && ref.current.textContent !== text) ref.current.textContent = text;
  });
  return <text ref={ref} class="cd-live" x={PADDING} y={3 * LINE + 1} />;
}

function tagOf(nodes: GraphNode[], marks: Marks, folded: boolean): [string, string] | undefined {
  const fault = nodes.find((node) => marks.faults.has(node));
  if (fault) return ["bad", `✕ ${marks.faults.get(fault)}${folded ? " inside" : ""}`];
  const changed = nodes.filter((node) => marks.changes?.has(node));
  if (changed[0] && folded) return ["warn", `${changed.length} differ`];
  if (changed[0]) return marks.changes?.get(changed[0]) === "added" ? ["good", "+ added"] : ["warn", "~ changed"];
  if (!folded && nodes[0]?.subgraphs.length) return ["info", plural(nodes[0].subgraphs.length, "subgraph")];
  return !folded && nodes[0]?.lowering?.kind === "fallback" ? ["warn", "fallback"] : undefined;
}

function BoxShape(props: { box: Box; id: string; marks: Marks; compile: Compile; cursor: boolean; onClick(): void }) {
  const { box, marks } = props;
  const { item, label, width, height } = box;
  const nodes = isGroup(item) ? item.nodes : [item];
  const [tone, tag] = tagOf(nodes, marks, isGroup(item)) ?? [];
  const lit = nodes.some((node) => marks.lit.has(node));
  const name = isGroup(item)
    ? `${item.label}, ${label.detail}, folded`
    : `${item.name} = ${item.op} ${shapeText(item)}`;
  let left = PADDING;
  return (
    <g
      id={props.id}
      class={classes(
        "cd-box",
        `cd-kind-${isGroup(item) ? "group" : item.kind}`,
        tone && `cd-${tone}`,
        lit && "cd-lit",
        props.cursor && "cd-cursor",
      )}
      transform={`translate(${box.x},${box.y})`}
      role="option"
      aria-label={tag ? `${name}, ${tag.replace(/^\W+/, "")}` : name}
      aria-selected={item === marks.picked}
      onClick={props.onClick}
    >
      <title>{name}</title>
      {isGroup(item) && <rect x={3} y={3} width={width} height={height} rx={5} />}
      <rect width={width} height={height} rx={isGroup(item) || item.kind === "op" ? 5 : 13} />
      <text class="cd-box-title" x={PADDING} y={LINE + 1}>
        {label.title}
      </text>
      <text x={PADDING} y={2 * LINE + 1}>
        {label.detail}
      </text>
      {label.live && !isGroup(item) && <LiveShape node={item} compile={props.compile} chars={label.chars} />}
      {label.chips.map((text) => {
        const [x, length] = [left, (text.length + 1) * CHAR];
        left += length + CHAR / 2;
        return (
          <g key={text} class="cd-box-chip" transform={`translate(${x},${height - LINE - 6})`}>
            <rect width={length} height={LINE} rx={4} />
            <text x={length / 2} y={11}>
              {text}
            </text>
          </g>
        );
      })}
      {tag && (
        <g class="cd-box-tag" transform={`translate(${width - (tag.length + 1) * CHAR + 6},-10)`}>
          <rect width={(tag.length + 1) * CHAR} height={14} rx={7} />
          <text x={((tag.length + 1) * CHAR) / 2} y={10.5}>
            {tag}
          </text>
        </g>
      )}
    </g>
  );
}

/** The box that an arrow key leads to: along an edge if there is one, else the next in reading order. */
function stepFrom(layout: Layout, from: Box | undefined, key: string): Box | undefined {
  if (!from) return layout.boxes[0];
  const forward = key === "ArrowDown" || key === "ArrowRight";
  const next = layout.boxes[layout.boxes.indexOf(from) + (forward ? 1 : -1)];
  if (key === "ArrowLeft" || key === "ArrowRight") return next;
  const joined = layout.edges.flatMap((edge) =>
    (forward ? edge.from : edge.to) === from.item ? [forward ? edge.to : edge.from] : [],
  );
  const boxes = layout.boxes.filter((box) => joined.includes(box.item));
  return (forward ? boxes[0] : boxes.at(-1)) ?? next;
}

interface Props {
  compile: Compile;
  graph: Graph;
  marks: Marks;
  /** The node to unfold the way to. */
  reveal?: GraphNode;
  /** Draw only the picked node's neighbours. */
  focused: boolean;
  /** What stands in until there is a layout. */
  children: ComponentChildren;
  onPick(node: GraphNode | undefined): void;
}

export function Drawing({ compile, graph, marks, reveal, focused, children, onPick }: Props) {
  const { host } = useStore();
  const id = useUniqueId();
  const opened = (old: ReadonlyMap<Group, boolean>, groups: Group[], open: boolean) =>
    new Map([
      ...[...old].filter(([group]) => !groups.includes(group)),
      ...groups.map((group) => [group, open] as const),
    ]);
  const [choices, setChoices] = useState(() => opened(new Map(), reveal ? groupsAround(graph, reveal) : [], true));
  const [cursor, setCursor] = useState<Item | undefined>(reveal);
  const open = useMemo(() => openGroups(graph, choices), [graph, choices]);
  useLayoutEffect(() => {
    if (!reveal) return;
    setCursor(reveal);
    const around = groupsAround(graph, reveal);
    if (around.some((group) => !open.has(group))) setChoices(opened(choices, around, true));
  }, [reveal]);

  const centre = focused ? marks.picked : undefined;
  const chip = marks.picked && isChip(marks.picked) ? marks.picked : undefined;
  const scene = useMemo(
    () => (centre ? neighbourScene(graph, centre) : foldedScene(graph, open, chip)),
    [graph, open, centre, chip],
  );
  const [layout, setLayout] = useState<Layout>();
  const [problem, setProblem] = useState<string>();
  useEffect(() => {
    const abort = new AbortController();
    setProblem(undefined);
    runGraphviz(toDot(scene), host.graphviz, abort.signal)
      .then((json) => abort.signal.aborted || setLayout(readLayout(scene, json)))
      .catch((error: Error) => abort.signal.aborted || setProblem(error.message));
    return () => abort.abort();
  }, [scene, host]);

  const status = (problem || layout?.scene !== scene) && (
    <p class="cd-overlay">
      {!problem && <progress aria-label="Progress" />}
      {problem ? `No drawing: ${problem}.` : `Laying out ${scene.boxes.length} boxes`}
    </p>
  );
  if (!layout || problem) {
    return (
      <>
        {children}
        {status}
      </>
    );
  }

  const fold = (group: Group, wanted: boolean) => {
    setChoices(opened(choices, wanted ? [...groupsAround(graph, group), group] : [group], wanted));
    setCursor(group);
  };
  const at = layout.boxes.find((box) => box.item === cursor);
  const frame = layout.frames.find((each) => each.group === cursor);
  const onKeyDown = (event: KeyboardEvent) => {
    const inside = at ?? (frame && layout.boxes.find((box) => groupsAround(graph, box.item).includes(frame.group)));
    const parent = inside && (frame?.group ?? groupsAround(graph, inside.item).at(-1));
    if (event.key.startsWith("Arrow")) {
      const { item } = (frame ? inside : stepFrom(layout, at, event.key)) ?? {};
      if (item) setCursor(item);
      if (item && !isGroup(item)) onPick(item);
    } else if (event.key === "Enter" && at && isGroup(at.item)) fold(at.item, true);
    else if (event.key === "Backspace" && parent && !centre) fold(parent, false);
    else if (event.key === "Escape" && marks.picked) onPick(undefined);
    else return;
    event.preventDefault();
  };
  return (
    <>
      <Canvas
        extent={layout}
        target={at ?? frame ?? layout.boxes[0]}
        label="Drawing of the graph"
        active={at && `${id}-${layout.boxes.indexOf(at)}`}
        onKeyDown={onKeyDown}
      >
        <defs>
          {["arrow", "near"].map((name) => (
            <marker
              key={name}
              id={`${id}-${name}`}
              viewBox="0 0 6 6"
              refX="6"
              refY="3"
              orient="auto"
              markerUnits="userSpaceOnUse"
              markerWidth="6"
              markerHeight="6"
            >
              <path class={`cd-head-${name}`} d="M0 0L6 3L0 6z" />
            </marker>
          ))}
        </defs>
        {layout.frames.map(({ group, ...rect }) => (
          <g key={group.id} class="cd-frame">
            <rect {...rect} rx={7} />
            <text x={rect.x + 8} y={rect.y + 15} onClick={() => fold(group, false)}>
              ▾ {clip(group.label, 42)}
            </text>
          </g>
        ))}
        {layout.edges.map(({ from, to, path }, index) => {
          const near = from === marks.picked || to === marks.picked;
          const marker = `url(#${id}-${near ? "near" : "arrow"})`;
          return <path key={index} class={classes("cd-edge", near && "cd-near")} d={path} marker-end={marker} />;
        })}
        {layout.boxes.map((box, index) => (
          <BoxShape
            key={isGroup(box.item) ? box.item.id : `${box.item.name} ${box.label.chars}`}
            {...{ box, marks, compile }}
            id={`${id}-${index}`}
            cursor={box === at}
            onClick={() => (isGroup(box.item) ? fold(box.item, true) : onPick(box.item))}
          />
        ))}
      </Canvas>
      {status}
    </>
  );
}
