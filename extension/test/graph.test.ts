import assert from "node:assert/strict";
import { test } from "node:test";
import { search } from "../src/graph/describe";
import { diffGraphs, history } from "../src/graph/diff";
import { foldedScene, type Group, isGroup, MAX_VISIBLE, openGroups, treeOf } from "../src/graph/fold";
import { toDot } from "../src/graph/layout";
import { faults, trailOf } from "../src/graph/provenance";
import { readRun } from "../src/model/read";
import type { Compile, Graph, GraphNode } from "../src/model/types";
import { resolve, type Selection } from "../src/state/selection";

const op = (name: string, target: string, inputs: string[], more = {}) => {
  return { name, kind: "op", op: target, args: inputs.join(", "), inputs, ...more };
};
const at = (line: number, ...origins: string[]) => ({ source: { file: "model.py", line }, origins });
const stage = (title: string, nodes: object[], more = {}) => ({ name: "aot", title, graph: { nodes }, ...more });

function graphOf(nodes: object[]): Graph {
  const run = readRun({ origin: "trace", compiles: [{ id: "0", function: "f", stages: [stage("", nodes)] }] });
  return run.compiles[0]?.stages[0]?.graph as Graph;
}

const names = (nodes: Iterable<GraphNode>) => [...nodes].map((node) => node.name);

function layers(count: number): Graph {
  const nodes = Array.from({ length: count * 40 }, (_, index) => {
    const layer = `h.${Math.floor(index / 40)}`;
    return op(`n${index}`, "add", [`n${index - 1}`, "mask"], {
      module: [layer, `${layer}.part${Math.floor(index / 20)}`],
    });
  });
  return graphOf([op("mask", "ones", []), ...nodes]);
}

test("however many groups the user opens, the latest is open and the boxes stay within the limit", () => {
  const graph = layers(500);
  const choices = new Map<Group, boolean>();
  const groups = [...treeOf(graph).parents.keys()].filter(isGroup);
  for (const group of groups.filter((_, index) => index % 37 === 0)) {
    const open = openGroups(graph, choices.set(group, true));
    const { boxes } = foldedScene(graph, open);
    assert.ok(open.has(group));
    assert.ok(boxes.length <= MAX_VISIBLE);
    assert.equal(boxes.flatMap((box) => (isGroup(box) ? box.nodes : [box])).length, graph.nodes.length);
  }
});

test("a wide fan-out, a size and a weight are chips, and Graphviz sees none of the user's text", () => {
  const size = { name: "s", kind: "input", op: "x.size(0)", values: [{ expr: "x.size(0)" }] };
  const weight = { name: "w", kind: "input", op: "self.proj.weight" };
  const readers = Array.from({ length: 9 }, (_, index) => op(`r${index}`, '"secret', ["mask", "s", "w"]));
  const graph = graphOf([size, weight, op("mask", "ones", []), ...readers]);
  const scene = foldedScene(graph, new Set());
  assert.equal(scene.boxes.length, 10);
  assert.deepEqual(scene.edges, []);
  assert.deepEqual(scene.chips.get(graph.nodes.at(-1) as GraphNode), ["mask", "x.size(0)", ".weight"]);
  assert.doesNotMatch(toDot(scene), /secret/);
});

test("a diff sees through renumbering", () => {
  const before = graphOf([
    op("mul", "mul", [], at(1)),
    op("view", "view", ["mul"], at(2)),
    op("mul_1", "mul", ["mul"], at(3)),
  ]);
  const after = graphOf([
    op("mul_4", "mul", [], at(1)),
    op("mul", "mul", ["mul_4"], at(3)),
    op("cos", "cos", ["mul"], at(4)),
  ]);
  assert.deepEqual(
    diffGraphs(before, after).map((row) => `${row.change} ${row.node.name}`),
    ["same mul_4", "removed view", "same mul", "added cos"],
  );
});

const lowered = (buffer: string) => ({ lowering: { kind: "pointwise", buffers: [buffer] } });
const run = readRun({
  origin: "recording",
  findings: [{ kind: "error", message: "", compile: "0", node: "div" }],
  compiles: [
    {
      id: "0",
      function: "f",
      stages: [
        stage("first", [op("soft", "softmax", [], at(1)), op("out", "relu", ["soft"], at(2))]),
        stage("second", [op("exp", "exp", [], at(1, "soft")), op("copy", "clone", [], at(1, "soft"))]),
        stage("a pass", [op("exp", "exp", [], at(1, "soft")), op("div", "div", [], at(1, "soft"))], { is_pass: true }),
        stage("last", [
          op("exp", "exp", [], { ...at(1, "soft"), ...lowered("buf1") }),
          op("div", "div", [], { ...at(1, "soft"), ...lowered("buf1") }),
          op("relu", "relu", [], { ...at(2, "out"), ...lowered("buf10") }),
        ]),
        {
          name: "codegen",
          title: "code",
          listing: {
            language: "python",
            text: "def fused():\n  pass\nbuf1 = fused()\nbuf10 = alloc()\n",
            kernels: [{ name: "fused", kind: "cpp", nodes: ["exp", "div"], buffers: ["buf1"], lines: [[1, 2]] }],
          },
        },
      ],
    },
  ],
});
const compile = run.compiles[0] as Compile;
const graphAt = (index: number) => compile.stages[index]?.graph as Graph;

test("a node's history names the steps that made and removed it", () => {
  assert.deepEqual(history(compile, 1, graphAt(1).nodes[1] as GraphNode), { made: 1, removed: 2 });
  assert.deepEqual(history(compile, 3, graphAt(3).nodes[1] as GraphNode), { made: 2, removed: undefined });
});

test("a source line, a node, a buffer and a line of code each light up the others", () => {
  const lit = (selection: Selection) => {
    const trail = trailOf(resolve(run, selection));
    const lines = [...trail.lines(4)].sort();
    return [
      trail.sources.map((source) => source.line),
      names(trail.nodes(graphAt(0))),
      names(trail.nodes(graphAt(3))),
      lines,
    ];
  };
  const softmax = [[1], ["soft"], ["exp", "div"], [1, 2]];
  assert.deepEqual(lit({ file: "model.py", line: 1 }), softmax);
  assert.deepEqual(lit({ stage: 0, node: "soft" }), softmax);
  assert.deepEqual(lit({ stage: 3, buffer: "buf1" }), [[1], ["soft"], ["exp", "div"], [1, 2, 3]]);
  assert.deepEqual(lit({ stage: 4, line: 2 }), softmax);
  // Buffers are reused, so a line that only names one stands for no node.
  assert.deepEqual(lit({ stage: 4, line: 4 }), [[], [], [], []]);
  assert.deepEqual(lit({ stage: 1, node: "exp" }), [[1], ["soft"], ["exp"], [1, 2]]);
});

test("the node at fault is marked in each stage, and its siblings are not", () => {
  const marked = [0, 1, 2, 3].map((index) => names(faults(run, compile, graphAt(index)).keys()));
  assert.deepEqual(marked, [["soft"], [], ["div"], ["div"]]);
});

test("a search prefers names and ops to source lines", () => {
  const source = { file: "model.py", line: 1, text: "y = relu(scale * x)" };
  const { nodes } = graphOf([op("a", "mul", [], { source }), op("b", "relu", [], { source })]);
  assert.deepEqual(names(search(nodes, "RELU")), ["b"]);
  assert.deepEqual(names(search(nodes, "scale mul")), ["a"]);
});
