/** Nodes and their values as short text. */

import { memo } from "../memo";
import type { Graph, GraphNode, Value } from "../model/types";
import { evaluate, NoValue } from "../shapes/evaluate";
import { type Expr, isConstant, type Values } from "../shapes/expr";
import { show, showValue } from "../shapes/printing";

export const nodesByName = memo((graph: Graph) => new Map(graph.nodes.map((node) => [node.name, node])));

export const usersByName = memo((graph: Graph) => {
  const users = new Map<string, GraphNode[]>(graph.nodes.map((node) => [node.name, []]));
  for (const node of graph.nodes) for (const input of new Set(node.inputs)) users.get(input)?.push(node);
  return users;
});

/** The op without the suffix that nearly all have. */
export function opLabel(node: GraphNode): string {
  return node.op.replace(/\.default$/, "") || node.name;
}

/** `float32` as `f32`, without the library's prefix. */
export function shortType(dtype = ""): string {
  const name = dtype.slice(dtype.lastIndexOf(".") + 1);
  return name.replace(/^(b?f)loat(?=\d)|^(i)nt(?=\d)|^(u)int(?=\d)|^(c)omplex(?=\d)/, "$1$2$3$4");
}

export function dimensions(value: Value): Expr[] {
  return value.shape ?? (value.expr === undefined ? [] : [value.expr]);
}

function describe(node: GraphNode, part: (expr: Expr) => string, typed: boolean): string {
  const texts = node.values.slice(0, 4).map((value) => {
    const dims = dimensions(value).map(part).join(", ");
    return value.shape ? `${typed ? shortType(value.dtype) : ""}[${dims}]` : dims || value.dtype || "–";
  });
  return texts.join(", ") + (node.values.length > 4 ? `, … ${node.values.length} in all` : "");
}

export const shapeText = memo((node: GraphNode) => describe(node, show, true));

export const isSymbolic = memo((node: GraphNode) => !node.values.flatMap(dimensions).every(isConstant));

export function valueText(expr: Expr, values: Values): string {
  const value = evaluate(expr, values);
  return value instanceof NoValue ? (value.kind === "unknown" ? "?" : "undefined") : showValue(value);
}

/** The shape at the chosen sizes; empty if it is the same at all sizes. */
export function concreteText(node: GraphNode, values: Values): string {
  return isSymbolic(node) ? describe(node, (expr) => valueText(expr, values), false) : "";
}

/** A node that only carries a number, such as a size. */
export function isScalar(node: GraphNode): boolean {
  return node.values.length === 1 && node.values[0]?.expr !== undefined;
}

const haystack = memo((node: GraphNode) =>
  [node.name, node.op, node.module.at(-1), node.lowering?.kind, node.lowering?.buffers].join("\n").toLowerCase(),
);

/** The nodes that hold every word of the query. Their source lines count only if there is none without. */
export function search(nodes: GraphNode[], query: string): GraphNode[] {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  const holding = (text: (node: GraphNode) => string) =>
    nodes.filter((node) => words.every((word) => text(node).includes(word)));
  const found = words.length ? holding(haystack) : nodes;
  return found.length ? found : holding((node) => `${haystack(node)} ${node.source?.text?.toLowerCase() ?? ""}`);
}
