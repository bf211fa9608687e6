/** The one selection that links every view. It is the widget's `selection` trait, which docs/panel.md describes. */

import { nodesByName } from "../graph/describe";
import type { Compile, Finding, Graph, GraphNode, Run, Source } from "../model/types";

export const VIEWS = ["overview", "graph", "code", "guards", "shapes", "map", "fixes"] as const;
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

/** A selection with its names looked up, and with what it leaves out taken from its finding. */
export interface Focus {
  finding?: Finding;
  compile?: Compile;
  /** The position of the stage that was picked, else of the graph to start with; -1 if there is none. */
  stage: number;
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

function defaultCompile(run: Run): Compile | undefined {
  return run.compiles.findLast((compile) => compile.stages.some((stage) => stage.graph)) ?? run.compiles.at(-1);
}

export function resolve(run: Run, selection: Selection): Focus {
  const finding = run.findings[selection.finding ?? 0];
  const compile = run.compileById.get(selection.compile ?? finding?.compile ?? "") ?? defaultCompile(run);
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
  return { finding, compile, stage, subgraph, node, buffer, source, listingLine: given ? undefined : line, size };
}
