/** Reads what compdbg/model/codec.py writes, which leaves out each field that is at its default. */

import { readScalar, readScalars } from "../shapes/expr";
import type * as model from "./types";

// eslint-disable-next-line @typescript-eslint/no-explicit-any -- this file is where JSON gets its types
type Json = any;

/** Nodes are many, so they share their empty lists. */
const NONE = Object.freeze([]);

function list<T>(json: Json, read: (item: Json) => T): T[] {
  return ((json ?? []) as Json[]).map(read);
}

/** A Map, since the keys are the user's, and may be such as `constructor`. */
function table<T>(json: Json, read: (item: Json) => T = (item) => item): Map<string, T> {
  return new Map(Object.entries(json ?? {}).map(([key, item]) => [key, read(item)]));
}

function readCall(json: Json): model.Call {
  return {
    outcome: "reuse",
    count: 1,
    ...json,
    inputs: list(json.inputs, (input) => ({ ...input, value: readScalar(input.value) })),
    values: readScalars(json.values),
    follows: table(json.follows),
    visits: list(json.visits, (visit) => ({
      ...visit,
      bindings: table(visit.bindings),
      observed: readScalars(visit.observed),
      failed: table(visit.failed),
      unsure: table(visit.unsure),
    })),
    failure: readFailure(json.failure),
  };
}

function readFailure(json: Json): model.Failure | undefined {
  return json ? { kind: "error", ...json } : undefined;
}

function readGraph(json: Json): model.Graph {
  const nodes = (json.nodes ?? []) as Json[];
  for (const node of nodes) {
    node.op ??= "";
    node.args ??= "";
    node.inputs ??= NONE;
    node.values ??= NONE;
    node.module ??= NONE;
    node.origins ??= NONE;
    node.subgraphs ??= NONE;
  }
  return { nodes, subgraphs: table(json.subgraphs, readGraph) };
}

function readStage(json: Json): model.Stage {
  const kernels = list(json.listing?.kernels, (kernel) => ({ nodes: [], buffers: [], lines: [], ...kernel }));
  return {
    backward: false,
    ...json,
    graph: json.graph ? readGraph(json.graph) : undefined,
    listing: json.listing ? { ...json.listing, kernels } : undefined,
  };
}

function readSymbol(json: Json): model.SizeSymbol {
  const [lower, upper, example] = [json.lower, json.upper, json.example].map(readScalar);
  return { sources: [], ...json, lower, upper, example };
}

function readCompile(json: Json): model.Compile {
  return {
    ...{
      frame: "",
      outcome: "ok",
      guards_known: true,
      rivals: [],
      stack: [],
      collectives: [],
      reasons: [],
      breaks: [],
    },
    ...json,
    stages: list(json.stages, readStage),
    symbols: list(json.symbols, readSymbol),
    guards: list(json.guards, (guard) => ({ kind: "other", reads: NONE, ...guard })),
    rejections: list(json.rejections, (rejection) => ({ guards: [], ...rejection })),
    example: readScalars(json.example),
    state: readScalars(json.state),
    conflicts: table(json.conflicts),
    options: table(json.options),
    metrics: readScalars(json.metrics),
    failure: readFailure(json.failure),
  };
}

function readFinding(json: Json): model.Finding {
  return {
    ...{ title: "", explanation: "", related: [], compiles: [], guards: [], hints: [] },
    ...json,
    sizes: readScalars(json.sizes),
    values: readScalars(json.values),
    expressions: list(json.expressions, (expression) => ({
      ...{ assumes: [], assumes_text: "" },
      ...expression,
      parts: list(expression.parts, (part) => ({ ...part, value: readScalar(part.value) })),
    })),
  };
}

export function readOutcome(json: Json): model.Outcome {
  return {
    ...{ mode: "replay", message: "" },
    ...json,
    findings: list(json.findings, readFinding),
    values: readScalars(json.values),
    sizes: readScalars(json.sizes),
  };
}

export function readSizeMap(json: Json): model.SizeMap {
  return {
    ...{ probes: 0, complete: true },
    ...json,
    ranges: table(json.ranges),
    fixed: readScalars(json.fixed),
    tied: table(json.tied),
    regions: list(json.regions, (region) => ({
      ...{ outcome: "unknown", tried: 0 },
      ...region,
      example: readScalars(region.example),
    })),
  };
}

export function readResults(json: Json): model.Results {
  return {
    probes: list(json.probes, readOutcome),
    maps: list(json.maps, readSizeMap),
    fixes: list(json.fixes, (fix) => ({ new_findings: [], runs_eagerly: [], ...fix })),
    advice: json.advice ? { message: "", rejected: [], ...json.advice } : undefined,
  };
}

export function readRun(json: Json): model.Run {
  if (typeof json?.origin !== "string") throw new Error("the data is not a recording");
  const compiles = list(json.compiles, readCompile);
  return {
    ...{ call_count: 0, notes: [] },
    ...json,
    ...readResults(json),
    calls: list(json.calls, readCall),
    compiles,
    compileById: new Map(compiles.map((compile) => [compile.id, compile])),
    caches: list(json.caches, (cache) => ({ compiles: [], on_miss: "recompile", ...cache })),
    findings: list(json.findings, readFinding),
    versions: table(json.versions),
    options: table(json.options),
    files: table(json.files),
  };
}
