/** Follows what was picked to all that is made from it, or that it is made from. */

import { memo } from "../memo";
import type { Compile, Graph, GraphNode, Kernel, Listing, Run, Source } from "../model/types";
import { lines } from "../model/words";
import { variables } from "../shapes/expr";
import { descend, type Focus, stageWith } from "../state/selection";
import { dimensions, nodesByName } from "./describe";

export interface Trail {
  /** The lit nodes of a graph or subgraph of the compile. */
  nodes(graph: Graph): ReadonlySet<GraphNode>;
  /** The lit lines of a stage's listing. */
  lines(stage: number): ReadonlySet<number>;
  sources: Source[];
}

export const listingLines = memo((listing: Listing) => lines(listing.text));

function words(text: string): string[] {
  return text.match(/[\p{L}\p{N}_]+/gu) ?? [];
}

export function sameLine(a: Source | undefined, b: Source | undefined): boolean {
  return a !== undefined && a.line === b?.line && a.file === b.file;
}

/** The position of the graph from which the code in one direction was generated; -1 if there is none. */
export function loweredStage(compile: Compile, backward: boolean): number {
  return compile.stages.findLastIndex((stage) => stage.graph && stage.backward === backward);
}

export function loweredGraph(compile: Compile, stage: number): Graph | undefined {
  return compile.stages[loweredStage(compile, compile.stages[stage]?.backward ?? false)]?.graph;
}

export function kernelsAt(listing: Listing, line: number): Kernel[] {
  return listing.kernels.filter((kernel) => kernel.lines.some(([first, last]) => first <= line && line <= last));
}

function holding(graph: Graph, buffers: string[]): GraphNode[] {
  return graph.nodes.filter((node) => node.lowering?.buffers?.some((buffer) => buffers.includes(buffer)));
}

/** The graph in which the pick lies, and the nodes that it means there. */
function seedsOf(compile: Compile, focus: Focus): [Graph | undefined, GraphNode[]] {
  const stage = compile.stages[focus.stage];
  if (focus.node) return [descend(stage?.graph, focus.subgraph), [focus.node]];
  const graph = loweredGraph(compile, focus.stage);
  if (graph && focus.buffer) return [graph, holding(graph, [focus.buffer])];
  if (!graph || !stage?.listing?.kernels.length || focus.listingLine === undefined) return [undefined, []];
  const names = kernelsAt(stage.listing, focus.listingLine).flatMap((kernel) => kernel.nodes);
  if (names.length) return [graph, names.flatMap((name) => nodesByName(graph).get(name) ?? [])];
  return [graph, holding(graph, words(listingLines(stage.listing)[focus.listingLine - 1] ?? ""))];
}

/** The nodes of another graph of the compile that do the same work as some nodes of `home`. */
export function counterparts(compile: Compile, home: Graph, seeds: GraphNode[], other: Graph): GraphNode[] {
  const first = compile.stages.find((stage) => stage.graph)?.graph;
  const originsOf = (graph: Graph, node: GraphNode) => (graph === first ? [node.name] : node.origins);
  const direction = (graph: Graph) => compile.stages.find((stage) => stage.graph === graph)?.backward;
  const kin = home !== first && other !== first && direction(home) === direction(other);
  const found = new Set<GraphNode>();
  const origins = new Set<string>();
  const inputs = new Set<string>();
  const loose: Source[] = [];
  const linked = other === first || other.nodes.some((node) => node.origins.length);
  for (const seed of seeds) {
    // A pass keeps the names of the nodes that it leaves alone, which is finer than their origins.
    const twin = kin ? nodesByName(other).get(seed.name) : undefined;
    if (twin && twin.op === seed.op && String(twin.origins) === String(seed.origins)) found.add(twin);
    else if (seed.kind === "input") inputs.add(seed.op);
    else if (linked && originsOf(home, seed).length) for (const name of originsOf(home, seed)) origins.add(name);
    else if (seed.source) loose.push(seed.source);
  }
  return other.nodes.filter(
    (node) =>
      found.has(node) ||
      (node.kind === "input"
        ? node.op !== "" && inputs.has(node.op)
        : originsOf(other, node).some((name) => origins.has(name)) || loose.some((s) => sameLine(s, node.source))),
  );
}

export function trailOf(focus: Focus): Trail {
  const { compile, source, size } = focus;
  const [home, seeds] = compile ? seedsOf(compile, focus) : [undefined, []];
  const usesSize = (node: GraphNode) =>
    node.values.flatMap(dimensions).some((dim) => variables(dim).includes(size ?? ""));
  const nodes = memo((graph: Graph): ReadonlySet<GraphNode> => {
    if (compile && home) return new Set(graph === home ? seeds : counterparts(compile, home, seeds, graph));
    if (size) return new Set(graph.nodes.filter(usesSize));
    return new Set(source ? graph.nodes.filter((node) => node.kind !== "input" && sameLine(node.source, source)) : []);
  });
  const linesIn = memo((listing: Listing) => {
    const stage = compile?.stages.findIndex((each) => each.listing === listing) ?? -1;
    const graph = compile && listing.kernels.length && !size ? loweredGraph(compile, stage) : undefined;
    return graph ? litLines(listing, [...nodes(graph)], focus.buffer) : new Set<number>();
  });
  const places = seeds.flatMap((node) => node.source ?? []);
  return {
    nodes,
    lines(stage) {
      const listing = compile?.stages[stage]?.listing;
      return listing ? linesIn(listing) : new Set();
    },
    sources: source ? [source] : [...new Map(places.map((each) => [`${each.line} ${each.file}`, each])).values()],
  };
}

function litLines(listing: Listing, nodes: GraphNode[], buffer?: string): Set<number> {
  const names = new Set(nodes.map((node) => node.name));
  const buffers = new Set(buffer ? [buffer] : nodes.flatMap((node) => node.lowering?.buffers ?? []));
  const lit = new Set<number>();
  for (const kernel of listing.kernels) {
    if (buffer ? !kernel.buffers.includes(buffer) : !kernel.nodes.some((name) => names.has(name))) continue;
    for (const [first, last] of kernel.lines) for (let line = first; line <= last; line++) lit.add(line);
  }
  if (buffers.size) {
    listingLines(listing).forEach((text, index) => words(text).some((word) => buffers.has(word)) && lit.add(index + 1));
  }
  return lit;
}

/** The nodes of a graph that a finding blames, or that became or came from one that it blames, with a word for why. */
export function faults(run: Run, compile: Compile, graph: Graph): Map<GraphNode, string> {
  const marks = new Map<GraphNode, string>();
  for (const { compile: id, node: name, backward = false, kind } of run.findings.toReversed()) {
    const word = kind === "wrong_result" ? "wrong" : ["error", "crash"].includes(kind) ? "fails" : undefined;
    const home = id === compile.id && name ? compile.stages[stageWith(compile, name, backward)]?.graph : undefined;
    const node = home && nodesByName(home).get(name ?? "");
    if (!word || !home || !node) continue;
    const alike = graph === home ? [node] : counterparts(compile, home, [node], graph);
    // Where one op became many, marking them all would blame the innocent.
    const exact = alike.length > 1 ? alike.filter((each) => each.op === node.op) : alike;
    for (const each of exact) marks.set(each, word);
  }
  return marks;
}
