/** The one selection that links every view. It is the widget's `selection` trait, which docs/panel.md describes. */

import { nodesByName } from "../graph/describe";
import type { Compile, Finding, Graph, GraphNode, Run, Source } from "../model/types";
import { lastCall } from "../whatif/sizes";

export const VIEWS = ["overview", "graph", "code", "guards", "shapes", "map", "time", "fixes"] as const;
export type View = (typeof VIEWS)[number];

/** The thing within a compile that was picked. */
export interface Pick {
  stage?: number;
  subgraph?: string[];
  node?: string;
  buffer?: string;
  file?: string;
  /** A line of `file`, or without one, of the stage's listing. */
  line?: number;
  guard?: number;
  size?: string;
}

export interface Selection extends Pick {
  view?: View;
  function?: string;
  finding?: number;
  compile?: string;
}

/** How the user has set up the views. It outlasts a change of view or of compile. */
export interface Looks {
  nodeSearch: string;
  codeSearch: string;
  guardSearch: string;
  form: "drawing" | "list";
  neighbours: boolean;
  /** What the graph is compared with, as a key of `comparable`. */
  against: string;
  /** A picked node that only the other graph of the comparison has. */
  otherNode?: string;
  guards: "difference" | "all";
  /** Which search the Fixes view shows. */
  fixes: "finding" | "all";
  rerun: boolean;
}

export const FIRST_LOOKS: Looks = {
  nodeSearch: "",
  codeSearch: "",
  guardSearch: "",
  form: "drawing",
  neighbours: false,
  against: "",
  guards: "difference",
  fixes: "finding",
  rerun: false,
};

/** A selection with its names looked up, and with what it leaves out taken from its finding. */
export interface Focus {
  finding?: Finding;
  compile?: Compile;
  /** The position of the stage that was picked, else of the graph to start with; -1 if there is none. */
  stage: number;
  /** The direction of what was picked. A node of the joint graph has that of the half that it goes to. */
  backward: boolean;
  subgraph: string[];
  node?: GraphNode;
  buffer?: string;
  source?: Source;
  listingLine?: number;
  size?: string;
}

export function descend(graph: Graph | undefined, path: readonly string[]): Graph | undefined {
  return path.reduce((outer, key) => outer?.subgraphs.get(key), graph);
}

/** The last stage in one direction whose graph has a node of this name. */
export function stageWith(compile: Compile, name: string, backward: boolean): number {
  return compile.stages.findLastIndex(
    (stage) => stage.backward === backward && stage.graph && nodesByName(stage.graph).has(name),
  );
}

/** One half of a joint graph, as the split left it. */
export function halfOf(compile: Compile, backward: boolean): Graph | undefined {
  const split = compile.stages.findLastIndex((stage) => stage.joint);
  return compile.stages.find((stage, at) => at > split && stage.graph && stage.backward === backward)?.graph;
}

/** Whether a graph does the work of a joint graph's node, rather than only being handed its result. */
export function computes(graph: Graph | undefined, node: GraphNode): boolean {
  return graph !== undefined && nodesByName(graph).get(node.name)?.kind === node.kind;
}

export function goesBackward(compile: Compile, stage: number, node: GraphNode | undefined): boolean {
  const own = compile.stages[stage];
  if (!own?.joint || !node) return own?.backward ?? false;
  return !computes(halfOf(compile, false), node) && computes(halfOf(compile, true), node);
}

/** The rank whose process made a function's calls, where a recording has several. */
export function rankOf(run: Run, name: string | undefined): number | undefined {
  const visits = run.calls.filter((call) => call.function === name).flatMap((call) => call.visits);
  return visits.map((visit) => run.compileById.get(visit.compile ?? "")?.rank).find((rank) => rank !== undefined);
}

function defaultCompile(run: Run, name: string | undefined): Compile | undefined {
  const rank = rankOf(run, lastCall(run, name)?.function);
  const own = run.compiles.filter((compile) => rank === undefined || compile.rank === rank);
  return own.findLast((compile) => compile.stages.some((stage) => stage.graph)) ?? own.at(-1);
}

export function resolve(run: Run, selection: Selection): Focus {
  const finding = run.findings[selection.finding ?? 0];
  const compile =
    run.compileById.get(selection.compile ?? finding?.compile ?? "") ?? defaultCompile(run, selection.function);
  const { subgraph = [], buffer, file, line, guard, size } = selection;
  const picked = [selection.compile, selection.stage, selection.node, buffer, line, guard, size];
  const blamed = picked.every((each) => each === undefined) ? finding : undefined;
  const name = selection.node ?? (blamed?.compile === compile?.id ? blamed?.node : undefined);
  const holders = compile && name ? [!!blamed?.backward, true].map((back) => stageWith(compile, name, back)) : [];
  const first = compile?.stages.findIndex((each) => each.graph) ?? -1;
  const stage = selection.stage ?? holders.find((index) => index >= 0) ?? first;
  const graph = descend(compile?.stages[stage]?.graph, subgraph);
  const node = graph && name ? nodesByName(graph).get(name) : undefined;
  const given = file !== undefined && line !== undefined ? { file, line } : undefined;
  const source = given ?? compile?.guards[guard ?? -1]?.source ?? (node ? undefined : blamed?.source);
  const backward = compile !== undefined && goesBackward(compile, stage, subgraph.length ? undefined : node);
  const listingLine = given ? undefined : line;
  return { finding, compile, stage, backward, subgraph, node, buffer, source, listingLine, size };
}
