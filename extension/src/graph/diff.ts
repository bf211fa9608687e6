/** Compares two graphs, and follows a node through the stages and passes of its compile. */

import { groupBy, memo } from "../memo";
import type { Compile, Graph, GraphNode } from "../model/types";
import { shapeText } from "./describe";

export type Change = "added" | "removed" | "changed" | "same";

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

const pairings = memo((before: Graph) =>
  memo((after: Graph) => {
    const forward = new Map<GraphNode, GraphNode>();
    const backward = new Map<GraphNode, GraphNode>();
    for (const key of KEYS) {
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
);

/** The nodes of `after` in order, with each removed node where it used to stand. */
export function diffGraphs(before: Graph, after: Graph): DiffRow[] {
  const { forward, backward } = pairings(before)(after);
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
    const same = (old.op === node.op || node.kind !== "op") && args === node.args && shapeText(old) === shapeText(node);
    return same ? { change: "same", node } : { change: "changed", node, before: old };
  };
  return [
    ...(removedAfter.get(null) ?? []),
    ...after.nodes.flatMap((node) => [rowFor(node), ...(removedAfter.get(node) ?? [])]),
  ];
}

/** The positions of the stages that have a graph going in the same direction as this one's. */
export function lineage(compile: Compile, stage: number): number[] {
  const backward = compile.stages[stage]?.backward;
  return compile.stages.flatMap((each, index) => (each.graph && each.backward === backward ? [index] : []));
}

/** The stage in which a node first appears, and the one in which it is gone, if any. */
export function history(compile: Compile, stage: number, node: GraphNode): { made: number; removed?: number } {
  const stages = lineage(compile, stage);
  const step = (at: number) => {
    const [before, after] = [at, at + 1].map((each) => compile.stages[stages[each] ?? -1]?.graph);
    return before && after ? pairings(before)(after) : undefined;
  };
  const here = stages.indexOf(stage);
  let [first, last] = [here, here];
  for (let at = step(first - 1)?.backward.get(node); at; at = step(first - 1)?.backward.get(at)) first--;
  for (let at = step(last)?.forward.get(node); at; at = step(last)?.forward.get(at)) last++;
  return { made: stages[first] ?? stage, removed: stages[last + 1] };
}
