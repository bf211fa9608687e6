/** Folds a graph by module, so that Graphviz never gets more than it can lay out at once. */

import { memo } from "../memo";
import type { Graph, GraphNode } from "../model/types";
import { isScalar, nodesByName, usersByName } from "./describe";

export const MAX_VISIBLE = 300;
/** How much is unfolded before the user asks: what a person can take in, which is less than Graphviz can. */
const COMFORTABLE = 60;
const MAX_CHILDREN = 100;
const MAX_LOOSE = 8;
const RANGES = 16;
const MAX_FAN = 6;

/** A module, or a range of the nodes of one that has too many. */
export interface Group {
  id: string;
  label: string;
  children: Item[];
  /** All the nodes inside, in the graph's order. */
  nodes: GraphNode[];
}
export type Item = Group | GraphNode;

export function isGroup(item: Item): item is Group {
  return "children" in item;
}

function commonPrefix(paths: string[][]): string[] {
  const [first = []] = paths;
  const end = first.findIndex((part, depth) => paths.some((path) => path[depth] !== part));
  return end < 0 ? first : first.slice(0, end);
}

/** An input that is an attribute of something, as the weights of a module are. */
function isAttribute(node: GraphNode): boolean {
  return node.kind === "input" && /\.[^.()[\]]+$/.test(node.op);
}

/** A size or a weight. Drawn as boxes these would outnumber the ops, so they are named on the ops that read them. */
export function isChip(node: GraphNode): boolean {
  return node.kind === "input" && (isScalar(node) || isAttribute(node));
}

function chipText(node: GraphNode): string {
  return isAttribute(node)
    ? node.op.slice(node.op.lastIndexOf("."))
    : node.kind === "input"
      ? node.op || node.name
      : node.name;
}

/** The module of each node. One that has none, such as a weight, joins the module that holds all its readers. */
function placeNodes(graph: Graph): Map<GraphNode, string[]> {
  const users = usersByName(graph);
  const places = new Map<GraphNode, string[]>();
  for (const node of graph.nodes.toReversed()) {
    const readers = node.module.length ? [] : (users.get(node.name) ?? []).filter((user) => user.kind !== "output");
    const argument = node.kind === "input" && node.op !== "" && !isAttribute(node) && !isScalar(node);
    const adopted = readers.length > 0 && (node.kind !== "op" || !node.source);
    const place = adopted ? commonPrefix(readers.map((user) => places.get(user) ?? [])) : node.module;
    places.set(node, argument ? [] : place);
  }
  return places;
}

function rangeOf(parent: Group, children: Item[], ranks: Map<GraphNode, number>): Group {
  const nodes = children.flatMap((child) => (isGroup(child) ? child.nodes : [child]));
  nodes.sort((a, b) => (ranks.get(a) ?? 0) - (ranks.get(b) ?? 0));
  const [first, last] = [children.find((child) => !asChipByDefault(child)), children.at(-1)].map((child) =>
    child && isGroup(child) ? child.label.split(" … ") : [child?.name],
  );
  const label = `${first?.[0]} … ${last?.at(-1)}`;
  return { id: `${parent.id}\n${nodes.length} ${label}`, label, children, nodes };
}

function asChipByDefault(item: Item): boolean {
  return !isGroup(item) && isChip(item);
}

/** Folds the long runs of loose ops between modules, so that a large model first shows its outline. */
function foldLooseOps(group: Group, ranks: Map<GraphNode, number>): void {
  if (!group.children.some(isGroup)) return;
  const runs: Item[][] = [];
  const isLoose = (item: Item | undefined) => item && !isGroup(item) && (item.kind === "op" || isChip(item));
  for (const child of group.children) {
    if (isGroup(child)) foldLooseOps(child, ranks);
    if (isLoose(child) && isLoose(runs.at(-1)?.[0])) runs.at(-1)?.push(child);
    else runs.push([child]);
  }
  const isLong = (run: Item[]) => run.filter((item) => !asChipByDefault(item)).length > MAX_LOOSE;
  group.children = runs.flatMap((run) => (isLong(run) ? [rangeOf(group, run, ranks)] : run));
}

function intoRanges(group: Group, ranks: Map<GraphNode, number>): void {
  for (const child of group.children) if (isGroup(child)) intoRanges(child, ranks);
  while (boxCount(group) > MAX_CHILDREN) {
    const { children } = group;
    const size = Math.min(MAX_CHILDREN / 2, Math.ceil(children.length / RANGES));
    group.children = Array.from({ length: Math.ceil(children.length / size) }, (_, index) =>
      rangeOf(group, children.slice(index * size, (index + 1) * size), ranks),
    );
  }
}

/** The graph as a tree of groups, and the parent of each item. */
export const treeOf = memo((graph: Graph) => {
  const root: Group = { id: "", label: "", children: [], nodes: graph.nodes };
  const groups = new Map<string, Group>();
  const places = placeNodes(graph);
  const users = usersByName(graph);
  const positions = new Map(graph.nodes.map((node, index) => [node, index]));
  // Inputs all come first in a graph, but each belongs in the range of its first reader.
  const rank = (node: GraphNode) => {
    const reader = node.kind === "input" ? users.get(node.name)?.[0] : undefined;
    return reader ? (positions.get(reader) ?? 0) - 0.5 : (positions.get(node) ?? 0);
  };
  const ranks = new Map(graph.nodes.map((node) => [node, rank(node)]));
  for (const node of graph.nodes.toSorted((a, b) => (ranks.get(a) ?? 0) - (ranks.get(b) ?? 0))) {
    let parent = root;
    for (const path of places.get(node) ?? []) {
      const id = `${parent.id}\n${path}`;
      let group = groups.get(id);
      if (!group) {
        groups.set(id, (group = { id, label: path, children: [], nodes: [] }));
        parent.children.push(group);
      }
      group.nodes.push(node);
      parent = group;
    }
    parent.children.push(node);
  }
  if (graph.nodes.length > MAX_VISIBLE) foldLooseOps(root, ranks);
  intoRanges(root, ranks);
  const parents = new Map<Item, Group>();
  const visit = (group: Group) => {
    for (const child of group.children) {
      parents.set(child, group);
      if (isGroup(child)) visit(child);
    }
  };
  visit(root);
  return { root, parents };
});

/** The groups around an item, outermost first. */
export function groupsAround(graph: Graph, item: Item): Group[] {
  const { root, parents } = treeOf(graph);
  const found: Group[] = [];
  for (let group = parents.get(item); group && group !== root; group = parents.get(group)) found.unshift(group);
  return found;
}

function boxCount(group: Group): number {
  return group.children.filter((child) => !asChipByDefault(child)).length;
}

/** Which groups are open. `choices` holds those that the user opened or closed, the latest last. */
export function openGroups(graph: Graph, choices: ReadonlyMap<Group, boolean>): Set<Group> {
  const { root } = treeOf(graph);
  const open = new Set<Group>();
  let visible = boxCount(root);
  const unfold = (groups: Group[], budget: number): boolean => {
    const fresh = groups.filter((group) => !open.has(group));
    const added = fresh.reduce((sum, group) => sum + boxCount(group) - 1, 0);
    if (visible + added > budget) return false;
    visible += added;
    for (const group of fresh) open.add(group);
    return true;
  };
  // Whole levels open together, so that twelve like layers look alike.
  for (let level = root.children.filter(isGroup); level.length > 0;) {
    if (!unfold(level, level.length === 1 ? MAX_VISIBLE / 2 : COMFORTABLE)) break;
    level = level.flatMap((group) => group.children.filter(isGroup));
  }
  for (const [group, wanted] of choices) if (!wanted) open.delete(group);
  for (const [latest, [group, wanted]] of [...choices].reverse().entries()) {
    const path = [...groupsAround(graph, group), group];
    if (wanted && path.every((each) => choices.get(each) !== false)) unfold(path, latest ? MAX_VISIBLE : Infinity);
  }
  return open;
}

/** What to draw. Each box is a node or a folded group. */
export interface Scene {
  boxes: Item[];
  /** The boxes and open groups directly inside each open group, and inside the top level, whose key is null. */
  nesting: Map<Group | null, Item[]>;
  edges: [from: number, to: number][];
  /** For a box, the names of the inputs that are not drawn as edges. */
  chips: Map<Item, string[]>;
}

function connect(graph: Graph, boxes: Item[], nesting: Scene["nesting"], keep?: GraphNode): Scene {
  const byName = nodesByName(graph);
  const boxOf = new Map<GraphNode, Item>();
  for (const box of boxes) for (const node of isGroup(box) ? box.nodes : [box]) boxOf.set(node, box);
  const readers = new Map<GraphNode, Set<Item>>();
  for (const [node, box] of boxOf) {
    for (const name of node.inputs) {
      const input = byName.get(name);
      if (!input || !boxOf.has(input) || boxOf.get(input) === box) continue;
      readers.set(input, (readers.get(input) ?? new Set()).add(box));
    }
  }
  const chips = new Map<Item, string[]>();
  const chip = (box: Item, text: string) => chips.set(box, [...new Set(chips.get(box)).add(text)]);
  const targets = new Map<Item, Set<Item>>();
  const sources = new Map<Item, number>();
  const asChip = (item: Item) => asChipByDefault(item) && item !== keep;
  for (const [input, reading] of readers) {
    const from = boxOf.get(input) as Item;
    for (const to of reading) {
      const isOutput = !isGroup(to) && to.kind === "output";
      if (asChip(input) || (reading.size > MAX_FAN && input !== keep)) {
        if (!isOutput) chip(to, chipText(input));
      } else if (!targets.get(from)?.has(to)) {
        targets.set(from, (targets.get(from) ?? new Set()).add(to));
        sources.set(to, (sources.get(to) ?? 0) + 1);
      }
    }
  }
  const drawn = boxes.filter((box) => !asChip(box));
  const index = new Map(drawn.map((box, position) => [box, position]));
  const edges: Scene["edges"] = [];
  for (const [from, reading] of targets) {
    for (const to of reading) {
      // A training graph returns hundreds of saved tensors, and a long edge for each hides all else.
      const crowded = !isGroup(to) && to.kind === "output" && to !== keep && (sources.get(to) ?? 0) > MAX_FAN;
      if (crowded) chip(from, "→ output");
      else edges.push([index.get(from) as number, index.get(to) as number]);
    }
  }
  for (const [group, items] of nesting)
    nesting.set(
      group,
      items.filter((item) => !asChip(item)),
    );
  return { boxes: drawn, nesting, edges, chips };
}

/** `keep` is drawn as a box even if it would be a chip. */
export function foldedScene(graph: Graph, open: ReadonlySet<Group>, keep?: GraphNode): Scene {
  const boxes: Item[] = [];
  const nesting: Scene["nesting"] = new Map();
  const visit = (group: Group, key: Group | null) => {
    nesting.set(key, group.children);
    for (const child of group.children) {
      if (isGroup(child) && open.has(child)) visit(child, child);
      else boxes.push(child);
    }
  };
  visit(treeOf(graph).root, null);
  return connect(graph, boxes, nesting, keep);
}

/** A node with what it reads and what reads it, two steps each way. */
export function neighbourScene(graph: Graph, centre: GraphNode): Scene {
  const byName = nodesByName(graph);
  const found = new Set([centre]);
  const before = (node: GraphNode) => node.inputs.flatMap((name) => byName.get(name) ?? []);
  const after = (node: GraphNode) => usersByName(graph).get(node.name) ?? [];
  for (const next of [before, after]) {
    const first = next(centre).slice(0, COMFORTABLE);
    const second = first.flatMap((node) => (next(node).length > MAX_FAN ? [] : next(node))).slice(0, COMFORTABLE);
    for (const node of [...first, ...second]) found.add(node);
  }
  const boxes = graph.nodes.filter((node) => found.has(node));
  return connect(graph, boxes, new Map([[null, boxes]]), centre);
}
