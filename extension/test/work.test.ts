import assert from "node:assert/strict";
import { test } from "node:test";
import { trailOf } from "../src/graph/provenance";
import { workIn } from "../src/graph/work";
import { readRun } from "../src/model/read";
import type { Compile, GraphNode } from "../src/model/types";
import { resolve, type Selection } from "../src/state/selection";

const op = (name: string, inputs: string[], kind: string, ...buffers: string[]) => {
  return { name, kind: "op", op: `aten.${name.replace(/_\d$/, "")}.default`, inputs, lowering: { kind, buffers } };
};
const call = (name: string, line: number, buffer: string, nodes: string[]) => {
  return { name, kind: name.startsWith("cpp") ? "cpp" : "fallback", nodes, buffers: [buffer], lines: [[line, line]] };
};

/** As torch's provenance has it: the kernel that stores the mask also lists the attention and its other input. */
const NODES = [
  op("sin", [], "pointwise", "buf0", "buf1"),
  op("cos", ["sin"], "pointwise", "buf0", "buf1"),
  op("permute", ["cos"], "view", "buf1"),
  op("where", [], "pointwise", "buf1"),
  op("attention", ["permute", "where"], "fallback", "buf1", "buf2"),
];
const CALLS = [
  call("cpp_query", 1, "buf0", ["sin", "cos"]),
  call("cpp_mask", 2, "buf1", ["sin", "cos", "permute", "where", "attention"]),
  call("torch.ops.aten.attention.default", 3, "buf2", ["attention"]),
];

function opened(kernels: object[], exact = false) {
  const stages = [
    { name: "lowering", title: "Post-grad graph", graph: { nodes: NODES } },
    { name: "codegen", title: "Generated code", listing: { text: "a\nb\nc\nd", language: "python", kernels, exact } },
  ];
  const run = readRun({ origin: "trace", compiles: [{ id: "0", function: "f", stages }] });
  const compile = run.compiles[0] as Compile;
  const pick = (selection: Selection) => trailOf(resolve(run, { compile: "0", stage: 0, ...selection }));
  return { compile, pick, work: workIn(compile, false), kernels: compile.stages[1]?.listing?.kernels ?? [] };
}

const names = (nodes: Iterable<GraphNode>) => [...nodes].map((node) => node.name);

test("of torch's provenance, only what must be true is taken", () => {
  const { work, kernels, pick } = opened(CALLS);
  assert.deepEqual(kernels.map(work.nodesOf).map(names), [["cos"], ["where"], ["attention"]]);
  assert.deepEqual(kernels.map(work.candidatesOf).map(names), [["sin"], ["sin", "cos"], []]);
  const lit = (node: string) => [...pick({ node }).lines(1)];
  assert.deepEqual(["sin", "cos", "permute", "where", "attention"].map(lit), [[], [1], [], [2], [3]]);
});

test("a node that is listed once may still be in a call that has no list", () => {
  const { work, kernels } = opened([CALLS[0] as object, call("cpp_query", 4, "buf3", [])]);
  assert.deepEqual(kernels.map(work.nodesOf).map(names), [["cos"], []]);
});

test("a buffer of an old bundle lights none of the ancestors that it lists", () => {
  const { compile, pick } = opened(CALLS);
  const lit = (buffer: string) => names(pick({ buffer }).nodes(compile.stages[0]?.graph ?? assert.fail()));
  assert.deepEqual(["buf0", "buf1", "buf2"].map(lit), [["cos"], [], ["attention"]]);
});

test("an exact listing is taken as it is", () => {
  const { work, kernels } = opened(CALLS.slice(0, 1), true);
  assert.deepEqual(kernels.map(work.nodesOf).map(names), [["sin", "cos"]]);
});
