/**
 * Whose work each call of a kernel does, and into which buffers it goes.
 *
 * An exact listing says so itself. Any other has torch's provenance, which lists a node for the kernel that computes it
 * but also for kernels that only come after it. Of that, only what must be true is taken.
 */

import { groupBy, memo } from "../memo";
import type { Compile, Graph, GraphNode, Kernel, Listing } from "../model/types";
import { descend } from "../state/selection";
import { nodesByName } from "./describe";

export interface Work {
  /** The nodes that a call is known to compute. */
  nodesOf(kernel: Kernel): GraphNode[];
  /** The others that it may compute. */
  candidatesOf(kernel: Kernel): GraphNode[];
  /** The buffers into which a node's work is known to go. */
  buffersOf(node: GraphNode): string[];
}

const VIEW =
  /^aten\.(view|_unsafe_view|reshape|permute|t|transpose|expand|squeeze|unsqueeze|slice|select|alias|as_strided|diagonal|unfold|unbind|split\w*)\.|getitem$/;

export function isGenerated(kernel: Kernel): boolean {
  return kernel.kind !== "extern" && kernel.kind !== "fallback";
}

/** The position of the graph from which the code in one direction was generated; -1 if there is none. */
export function loweredStage(compile: Compile, backward: boolean): number {
  return compile.stages.findLastIndex((stage) => stage.graph && stage.backward === backward);
}

/** The position of the code that was generated in one direction; -1 if there is none. */
export function codeStage(compile: Compile, backward: boolean): number {
  return compile.stages.findIndex((stage) => stage.backward === backward && stage.listing?.kernels.length);
}

/** The lines of a call and of its definition. An old bundle has all the calls of one name, which tell nothing. */
export function spansOf(kernel: Kernel): Kernel["lines"] {
  return kernel.lines.length > 2 && kernel.nodes.length ? kernel.lines.slice(0, 1) : kernel.lines;
}

const NOTHING: Work = { nodesOf: () => [], candidatesOf: () => [], buffersOf: () => [] };

const workByListing = memo((listing: Listing) =>
  memo((lowered: Graph): Work => {
    const listed = memo((kernel: Kernel) => {
      const graph = descend(lowered, kernel.subgraph);
      return graph ? kernel.nodes.flatMap((name) => nodesByName(graph).get(name) ?? []) : [];
    });
    if (!listing.exact) return certainPart(listing.kernels, listed);
    return { ...NOTHING, nodesOf: listed, buffersOf: (node) => node.lowering?.buffers ?? [] };
  }),
);

export function workIn(compile: Compile, backward: boolean, stage = codeStage(compile, backward)): Work {
  const [listing, lowered] = [compile.stages[stage]?.listing, compile.stages[loweredStage(compile, backward)]?.graph];
  return listing && lowered ? workByListing(listing)(lowered) : NOTHING;
}

/** `mm`, of `aten.mm.default` and of `extern_kernels.mm`. */
function shortName(op: string): string | undefined {
  return op.replace(/^torch\.ops\./, "").split(".")[1];
}

/** Those among some nodes that none of the others reads. */
function lastOf(nodes: GraphNode[]): GraphNode[] {
  const read = new Set(nodes.flatMap((node) => node.inputs));
  return nodes.filter((node) => !read.has(node.name));
}

function certainPart(kernels: Kernel[], listed: (kernel: Kernel) => GraphNode[]): Work {
  const generated = kernels.filter(isGenerated);
  const libraries = kernels.filter((kernel) => !isGenerated(kernel));
  const [called, calledNodes] = [
    new Set(libraries.flatMap(({ name }) => shortName(name) ?? [])),
    new Set(libraries.flatMap(listed)),
  ];
  const isFusable = (node: GraphNode) =>
    !["view", "extern", "fallback"].includes(node.lowering?.kind ?? "") &&
    !(VIEW.test(node.op) || calledNodes.has(node) || called.has(shortName(node.op) ?? ""));
  const onlyOnce = (nodes: GraphNode[]) => {
    const mentions = groupBy(nodes, (node) => node);
    return (node: GraphNode) => mentions.get(node)?.length === 1;
  };
  // Some kernel computes each node, so one that only a single call lists is computed there, if all calls have lists.
  const allListed = generated.every((kernel) => kernel.nodes.length);
  const isListedOnce = onlyOnce(allListed ? generated.flatMap(listed) : []);
  // The last node of a list is nobody's ancestor there, so it is the one for which the kernel was made.
  const ends = memo((kernel: Kernel) => lastOf(listed(kernel)));
  const endsOnce = onlyOnce(generated.flatMap(ends));
  const nodesOf = memo((kernel: Kernel) => {
    const isCertain = (node: GraphNode) => isListedOnce(node) || (endsOnce(node) && ends(kernel).includes(node));
    return listed(kernel).filter((node) => !isGenerated(kernel) || (isFusable(node) && isCertain(node)));
  });
  const written = kernels.flatMap((kernel) =>
    kernel.buffers.flatMap((buffer) =>
      lastOf(listed(kernel).filter((node) => node.lowering?.buffers.includes(buffer)))
        .filter((node) => nodesOf(kernel).includes(node))
        .map((node) => ({ node, buffer })),
    ),
  );
  const byNode = groupBy(written, ({ node }) => node);
  return {
    nodesOf,
    candidatesOf: (kernel) => listed(kernel).filter((node) => isFusable(node) && !nodesOf(kernel).includes(node)),
    buffersOf: (node) => byNode.get(node)?.map(({ buffer }) => buffer) ?? [],
  };
}
