/** All that is known about the picked node. */

import type { ComponentChildren } from "preact";
import { concreteText, dimensions, nodesByName, shapeText, usersByName } from "../graph/describe";
import { history } from "../graph/diff";
import { trailOf } from "../graph/provenance";
import { workIn } from "../graph/work";
import type { Compile, Graph, GraphNode, Stage } from "../model/types";
import { stageLabel } from "../model/words";
import { isConstant } from "../shapes/expr";
import { show } from "../shapes/printing";
import { resolve } from "../state/selection";
import { useStore } from "../state/store";
import { Badge, Fold, IconButton, SourceLine, toneOf, useLimit } from "./bits";
import { ExpressionTree } from "./tree";

function Fact({ name, children }: { name: string; children: ComponentChildren }) {
  return (
    <>
      <dt>{name}</dt>
      <dd>{children}</dd>
    </>
  );
}

function Links({ name, nodes, onPick }: { name: string; nodes: GraphNode[]; onPick(node: string): void }) {
  const [limit, more] = useLimit(nodes.length, 8);
  if (!nodes.length) return null;
  return (
    <Fact name={name}>
      {nodes.slice(0, limit).map((node) => (
        <button key={node.name} type="button" class="cd-chip cd-mono" onClick={() => onPick(node.name)}>
          {node.name}
        </button>
      ))}
      {more}
    </Fact>
  );
}

function Shape({ node, compile }: { node: GraphNode; compile: Compile }) {
  const now = concreteText(node, useStore().frame(compile).values);
  const computed = node.values.flatMap(dimensions).filter((dim) => typeof dim === "object" && !isConstant(dim));
  const [{ stride, device } = {}] = node.values;
  return (
    <Fact name={node.values[0]?.shape ? "Shape" : "Value"}>
      <code>{shapeText(node)}</code>
      {now && <code class="cd-live cd-own-line">= {now}</code>}
      {(computed.length > 0 || Boolean(stride?.length)) && (
        <Fold title={computed.length ? "Parts and strides" : "Strides"}>
          {computed.slice(0, 8).map((expr, index) => (
            <ExpressionTree key={index} expr={expr} compile={compile} depth={2} />
          ))}
          {stride && (
            <code class="cd-muted">
              strides [{stride.map(show).join(", ")}]{device && ` on ${device}`}
            </code>
          )}
        </Fold>
      )}
    </Fact>
  );
}

/** Which stage or pass made the node, and which removed it, each as a link to that step's difference. */
function History(props: { compile: Compile; stage: number; node: GraphNode; onCompare(stage: number): void }) {
  const { compile, stage, node, onCompare } = props;
  const { made, removed } = history(compile, stage, node);
  const link = (index: number) => (
    <button type="button" class="cd-link" onClick={() => onCompare(index)}>
      {stageLabel(compile.stages[index] as Stage)}
    </button>
  );
  return (
    <>
      <Fact name={compile.stages[made]?.is_pass ? "Made by" : "First in"}>{link(made)}</Fact>
      {removed !== undefined && (
        <Fact name={compile.stages[removed]?.is_pass ? "Removed by" : "Gone in"}>{link(removed)}</Fact>
      )}
    </>
  );
}

interface Props {
  compile: Compile;
  stage: number;
  path: string[];
  graph: Graph;
  node: GraphNode;
  fault?: string;
  /** What the node was in the graph that this one is compared with. */
  before?: GraphNode;
  focused: boolean;
  onFocus?(): void;
  onClose(): void;
  onCompare(stage: number): void;
}

export function Inspector(props: Props) {
  const { compile, stage, path: subgraph, graph, node, fault, before, focused, onFocus, onClose, onCompare } = props;
  const store = useStore();
  const { lowering } = node;
  const here = { compile: compile.id, stage, subgraph, node: node.name };
  const focus = node === store.focus.value.node ? store.focus.value : resolve(store.run, here);
  const trail = focus === store.focus.value ? store.trail.value : trailOf(focus);
  const kernels = compile.stages.flatMap((each, at) => (each.backward === focus.backward ? trail.kernels(at) : []));
  const kernelNames = [...new Set(kernels.map((kernel) => kernel.name))];
  const showCode = () => store.pick({ ...here, view: "code" });
  const onPick = (name: string) => store.pick({ ...here, node: name });
  return (
    <aside class="cd-inspector" aria-label="Node">
      <div class="cd-bar">
        <b class="cd-mono cd-ellipsis">{node.name}</b>
        {fault && <Badge tone="bad">{fault}</Badge>}
        <span class="cd-spacer" />
        <IconButton icon="close" label="Close" onClick={onClose} />
      </div>
      <code class="cd-call">{node.kind === "op" ? `${node.op}(${node.args})` : `${node.kind} ${node.op}`}</code>
      <div class="cd-bar cd-wrap">
        <button type="button" class="cd-button" aria-pressed={focused} disabled={!onFocus} onClick={onFocus}>
          Neighbours
        </button>
        <button type="button" class="cd-button" onClick={showCode}>
          Code
        </button>
        {node.subgraphs.map((key) => (
          <button
            key={key}
            type="button"
            class="cd-button"
            onClick={() => store.pick({ compile: compile.id, stage, subgraph: [...subgraph, key] })}
          >
            Step into {key}
          </button>
        ))}
      </div>
      <dl>
        {node.values.length > 0 && <Shape node={node} compile={compile} />}
        {before && (
          <Fact name="Was">
            <code>
              {before.op}({before.args}) {shapeText(before)}
            </code>
          </Fact>
        )}
        {node.source && (
          <Fact name="Line">
            <SourceLine source={node.source} compile={compile.id} showHere={showCode} />
          </Fact>
        )}
        {node.module.length > 0 && (
          <Fact name="Module">
            <code>{node.module.at(-1)}</code>
          </Fact>
        )}
        {lowering && (
          <Fact name="Lowering">
            <Badge tone={toneOf(lowering.kind)}>{lowering.kind}</Badge>
            {workIn(compile, focus.backward)
              .buffersOf(node)
              .map((buffer) => (
                <button
                  key={buffer}
                  type="button"
                  class="cd-chip cd-mono"
                  onClick={() => store.pick({ compile: compile.id, stage, buffer, view: "code" })}
                >
                  {buffer}
                </button>
              ))}
            {lowering.text && (
              <Fold title="Lowered form">
                <pre class="cd-block">{lowering.text}</pre>
              </Fold>
            )}
          </Fact>
        )}
        {kernels.length > 0 && (
          <Fact name="Kernel">
            {kernelNames.slice(0, 4).map((name) => (
              <button key={name} type="button" class="cd-link cd-mono cd-own-line" onClick={showCode}>
                {name}
              </button>
            ))}
          </Fact>
        )}
        {!subgraph.length && node.kind === "op" && <History {...{ compile, stage, node, onCompare }} />}
        <Links name="Reads" onPick={onPick} nodes={node.inputs.flatMap((name) => nodesByName(graph).get(name) ?? [])} />
        <Links name="Read by" onPick={onPick} nodes={usersByName(graph).get(node.name) ?? []} />
      </dl>
    </aside>
  );
}
