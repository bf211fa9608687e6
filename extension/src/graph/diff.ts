/** Compares two graphs, and follows a node through the stages and passes of its compile. */

import { groupBy, memo } from "../memo";
import type { Compile, Graph, GraphNode } from "../model/types";
import { computes, descend, goesBackward, halfOf } from "../state/selection";
import { shapeText } from "./describe";

/** `moved` is for a node of the joint graph that went to the other half. */
export type Change = "added" | "removed" | "moved" | "changed" | "same";

export interface DiffRow {
  change: Change;
  node: GraphNode;
  /** What a changed node was. */
  before?: GraphNode;
}

const where = (node: GraphNode) => `${node.source?.file}:${node.source?.line} ${node.module.at(-1)}`;

/**
 * Ever looser ways to recognize a node. Names come last, because each compile and stage numbers its nodes afresh, so
 * that `mul_2` in one need not be `mul_2` in the other. Nodes that tie are paired in order.
 */
const KEYS: ((node: GraphNode) => string | undefined)[] = [
  (node) => `${node.name} ${node.op} ${where(node)} ${node.origins}`,
  (node) => (node.origins.length ? `${node.name} ${where(node)} ${node.origins}` : undefined),
  (node) => `${node.op} ${where(node)} ${node.origins}`,
  (node) => `${node.kind} ${node.op} ${where(node)}`,
  (node) => (node.kind === "op" ? `${node.name} ${node.op}` : `${node.name} ${node.kind}`),
  (node) => (node.kind === "output" ? node.kind : undefined),
];

/** From AOTAutograd's graph on, a node keeps its name for as long as it lives, and no other gets that name. */
const BY_NAME: typeof KEYS = [
  (node) => `${node.name} ${node.kind}`,
  (node) => (node.kind === "output" ? "" : undefined),
];

const pairingsBy = memo((keys: typeof KEYS) =>
  memo((before: Graph) =>
    memo((after: Graph) => {
      const forward = new Map<GraphNode, GraphNode>();
      const backward = new Map<GraphNode, GraphNode>();
      for (const key of keys) {
        const waiting = groupBy(before.nodes.filter((node) => !forward.has(node)).reverse(), key);
        waiting.delete(undefined);
        for (const node of after.nodes) {
          const old = backward.has(node) ? undefined : waiting.get(key(node))?.pop();
          if (!old) continue;
          forward.set(old, node);
          backward.set(node, old);
        }
      }
      return { forward, backward };
    }),
  ),
);

/** A stage of some compile. */
export interface Place {
  compile: Compile;
  stage: number;
}

function keysBetween(before: Place, after: Place): typeof KEYS {
  const named = before.compile.stages.findIndex((stage) => stage.name === "aot" && stage.graph);
  return before.compile === after.compile && named >= 0 && before.stage >= named ? BY_NAME : KEYS;
}

/** What happened between two stages, in a subgraph of both; undefined if one lacks it. */
export function diffStages(before: Place, after: Place, path: readonly string[]): DiffRow[] | undefined {
  const [from, to] = [before, after].map(({ compile, stage }) => compile.stages[stage]);
  const [old, now] = [from, to].map((stage) => descend(stage?.graph, path));
  if (!from || !to || !old || !now) return undefined;
  const rows = diffGraphs(old, now, keysBetween(before, after));
  if (!from.joint || to.joint || path.length) return rows;
  const [own, other] = [to.backward, !to.backward].map((backward) => halfOf(after.compile, backward));
  const moved = ({ node, change }: DiffRow) => change === "removed" && computes(other, node) && !computes(own, node);
  return rows.map((row) => (moved(row) ? { ...row, change: "moved" } : row));
}

/** The nodes of `after` in order, with each removed node where it used to stand. */
export function diffGraphs(before: Graph, after: Graph, keys = KEYS): DiffRow[] {
  const { forward, backward } = pairingsBy(keys)(before)(after);
  const renamed = new Map([...forward].map(([old, node]) => [old.name, node.name]));
  const removedAfter = new Map<GraphNode | null, DiffRow[]>();
  let anchor: GraphNode | null = null;
  for (const node of before.nodes) {
    if (forward.has(node)) anchor = forward.get(node) ?? null;
    else if (removedAfter.has(anchor)) removedAfter.get(anchor)?.push({ change: "removed", node });
    else removedAfter.set(anchor, [{ change: "removed", node }]);
  }
  const rowFor = (node: GraphNode): DiffRow => {
    const old = backward.get(node);
    if (!old) return { change: "added", node };
    const args = old.args.replace(
      /[\p{L}\p{N}_]+/gu,
      (word) => (old.inputs.includes(word) && renamed.get(word)) || word,
    );
    // An output has changed only if it returns more or less, or something else than a node that still exists.
    const same =
      node.kind === "output"
        ? old.inputs.length === node.inputs.length &&
          old.inputs.every((name, at) => (renamed.get(name) ?? node.inputs[at]) === node.inputs[at])
        : (old.op === node.op || node.kind !== "op") && args === node.args && shapeText(old) === shapeText(node);
    return same ? { change: "same", node } : { change: "changed", node, before: old };
  };
  return [
    ...(removedAfter.get(null) ?? []),
    ...after.nodes.flatMap((node) => [rowFor(node), ...(removedAfter.get(node) ?? [])]),
  ];
}

/** The positions of the stages through which the nodes of one direction pass, by default of this stage's. */
export function lineage(compile: Compile, stage: number, backward = compile.stages[stage]?.backward): number[] {
  const split = compile.stages.findLastIndex((each) => each.joint);
  return compile.stages.flatMap((each, at) => (each.graph && (each.backward === backward || at <= split) ? [at] : []));
}

/** The stage in which a node first appears, and the one in which it is gone, if any. */
export function history(compile: Compile, stage: number, node: GraphNode): { made: number; removed?: number } {
  const stages = lineage(compile, stage, goesBackward(compile, stage, node));
  const step = (at: number) => {
    const [from, to] = [at, at + 1].map((each) => ({ compile, stage: stages[each] ?? -1 })) as [Place, Place];
    const [before, after] = [from, to].map((each) => compile.stages[each.stage]?.graph);
    return before && after ? pairingsBy(keysBetween(from, to))(before)(after) : undefined;
  };
  const here = stages.indexOf(stage);
  let [first, last] = [here, here];
  for (let at = step(first - 1)?.backward.get(node); at; at = step(first - 1)?.backward.get(at)) first--;
  for (let at = step(last)?.forward.get(node); at; at = step(last)?.forward.get(at)) last++;
  return { made: stages[first] ?? stage, removed: stages[last + 1] };
}
