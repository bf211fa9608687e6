/** Follows what was picked to all that is made from it, or that it is made from. */

import { memo } from "../memo";
import type { Compile, Graph, GraphNode, Kernel, Listing, Run, Source, Stage } from "../model/types";
import { lines } from "../model/words";
import { variables } from "../shapes/expr";
import { descend, type Focus, stageWith } from "../state/selection";
import { dimensions, nodesByName } from "./describe";
import { loweredStage, spansOf, type Work, workIn } from "./work";

export interface Trail {
  /** The lit nodes of a graph or subgraph of the compile. */
  nodes(graph: Graph): ReadonlySet<GraphNode>;
  /** The kernels of a stage's listing that do the work of the lit nodes, in the order of their calls. */
  kernels(stage: number): Kernel[];
  /** The lit lines of a stage's listing, the one to scroll to first. */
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

export function loweredGraph(compile: Compile, stage: number): Graph | undefined {
  return compile.stages[loweredStage(compile, compile.stages[stage]?.backward ?? false)]?.graph;
}

export function kernelsAt(listing: Listing, line: number): Kernel[] {
  return listing.kernels.filter((kernel) => spansOf(kernel).some(([first, last]) => first <= line && line <= last));
}

/** A graph and all within it, each with the keys that lead there. */
export function graphsIn(graph: Graph, path: string[] = []): [Graph, string[]][] {
  return [[graph, path], ...[...graph.subgraphs].flatMap(([key, inner]) => graphsIn(inner, [...path, key]))];
}

const homesIn = memo((compile: Compile) => {
  const homes = new Map<Graph, { stage: Stage; path: string }>();
  for (const stage of compile.stages) {
    for (const [graph, path] of stage.graph ? graphsIn(stage.graph) : [])
      homes.set(graph, { stage, path: String(path) });
  }
  return homes;
});

/** The graph in which the pick lies, and the nodes that it means there. */
function seedsOf(compile: Compile, focus: Focus): [Graph | undefined, GraphNode[]] {
  const stage = compile.stages[focus.stage];
  if (focus.node) return [descend(stage?.graph, focus.subgraph), [focus.node]];
  const lowered = loweredGraph(compile, focus.stage);
  if (lowered && focus.buffer) {
    const work = workIn(compile, stage?.backward ?? false);
    const holds = (node: GraphNode) => work.buffersOf(node).includes(focus.buffer ?? "");
    const [graph] = graphsIn(lowered).find(([each]) => each.nodes.some(holds)) ?? [lowered];
    return [graph, graph.nodes.filter(holds)];
  }
  if (!lowered || !stage?.listing?.kernels.length || focus.listingLine === undefined) return [undefined, []];
  // Buffers are reused, so a line that only names one says nothing about a node.
  const kernels = kernelsAt(stage.listing, focus.listingLine);
  const work = workIn(compile, stage.backward, focus.stage);
  return [descend(lowered, kernels[0]?.subgraph ?? []), kernels.flatMap(work.nodesOf)];
}

/** The nodes of another graph of the compile that do the same work as some nodes of `home`. */
export function counterparts(compile: Compile, home: Graph, seeds: GraphNode[], other: Graph): GraphNode[] {
  const first = compile.stages.find((stage) => stage.graph);
  const originsOf = (graph: Graph, node: GraphNode) => (graph === first?.graph ? [node.name] : node.origins);
  const [from, to] = [home, other].map((graph) => homesIn(compile).get(graph));
  const alike = from?.stage.backward === to?.stage.backward || from?.stage.joint || to?.stage.joint;
  const kin = from?.stage !== first && to?.stage !== first && alike && from?.path === to?.path;
  if (from?.stage === to?.stage || (from?.path && to?.path && from.stage !== first && to.stage !== first && !kin)) {
    return [];
  }
  const found = new Set<GraphNode>();
  const origins = new Set<string>();
  const inputs = new Set<string>();
  const loose: Source[] = [];
  // The origins of a subgraph's nodes are names within a subgraph too, so only their lines tie them to the rest.
  const linked =
    !from?.path && !to?.path && (other === first?.graph || other.nodes.some((node) => node.origins.length));
  for (const seed of seeds) {
    // A pass keeps the names of the nodes that it leaves alone, which is finer than their origins.
    const twin = kin ? nodesByName(other).get(seed.name) : undefined;
    // torch notes the origins of a backward node in some of its graphs only.
    const agrees = twin && new Set([twin, seed].map((each) => String(each.origins)).filter(Boolean)).size < 2;
    if (agrees && twin.op === seed.op) found.add(twin);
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
  const symbols = compile && size ? namesOfSize(compile, size) : [];
  const usesSize = (node: GraphNode) =>
    node.values.flatMap(dimensions).some((dim) => variables(dim).some((name) => symbols.includes(name)));
  const nodes = memo((graph: Graph): ReadonlySet<GraphNode> => {
    if (compile && home) return new Set(graph === home ? seeds : counterparts(compile, home, seeds, graph));
    if (size) return new Set(graph.nodes.filter(usesSize));
    return new Set(source ? graph.nodes.filter((node) => node.kind !== "input" && sameLine(node.source, source)) : []);
  });
  const kernelsIn = memo((listing: Listing) => {
    const stage = compile?.stages.findIndex((each) => each.listing === listing) ?? -1;
    const lowered = compile && !size ? loweredGraph(compile, stage) : undefined;
    if (focus.buffer) return listing.kernels.filter((kernel) => kernel.buffers.includes(focus.buffer ?? ""));
    if (stage === focus.stage && focus.listingLine !== undefined) return kernelsAt(listing, focus.listingLine);
    if (!compile || !lowered) return [];
    return litKernels(listing, lowered, workIn(compile, compile.stages[stage]?.backward ?? false, stage), nodes);
  });
  const linesIn = memo((listing: Listing) => litLines(listing, kernelsIn(listing), focus.buffer));
  const places = seeds.flatMap((node) => node.source ?? []);
  return {
    nodes,
    kernels(stage) {
      const listing = compile?.stages[stage]?.listing;
      return listing ? kernelsIn(listing) : [];
    },
    lines(stage) {
      const listing = compile?.stages[stage]?.listing;
      return listing ? linesIn(listing) : new Set();
    },
    sources: source ? [source] : [...new Map(places.map((each) => [`${each.line} ${each.file}`, each])).values()],
  };
}

/** What expressions call a size: one that is tied to another goes by the other's name. */
export function namesOfSize(compile: Compile, size: string): string[] {
  const symbol = compile.symbols.find((each) => each.sources.includes(size));
  return [size, ...(symbol?.sources.slice(0, 1) ?? []), ...variables(symbol?.replacement ?? 0)];
}

function litKernels(listing: Listing, lowered: Graph, work: Work, nodes: Trail["nodes"]): Kernel[] {
  const isLit = (kernel: Kernel) =>
    work.nodesOf(kernel).some((node) => nodes(descend(lowered, kernel.subgraph) ?? lowered).has(node));
  return inCallOrder(listing.kernels.filter(isLit));
}

export function inCallOrder(kernels: Kernel[]): Kernel[] {
  const call = ({ lines }: Kernel) => (lines[1] ?? lines[0])?.[0] ?? Number.MAX_SAFE_INTEGER;
  return kernels.toSorted((a, b) => a.subgraph.length - b.subgraph.length || call(a) - call(b));
}

function litLines(listing: Listing, kernels: Kernel[], buffer?: string): Set<number> {
  const lit = new Set<number>();
  for (const [first, last] of kernels.flatMap(spansOf)) {
    for (let line = first; line <= last; line++) lit.add(line);
  }
  if (buffer) listingLines(listing).forEach((text, index) => words(text).includes(buffer) && lit.add(index + 1));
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
