/** The classes of compdbg/model, which documents each field, with their defaults filled in. */

import type { Expr, Scalar } from "../shapes/expr";

export type Scalars = ReadonlyMap<string, Scalar>;

export interface Source {
  file: string;
  line: number;
  text?: string;
  function?: string;
}

export interface Failure {
  message: string;
  kind: string;
  stage?: string;
  backward?: boolean;
  node?: string;
  suppressed?: boolean;
}

export interface Input {
  name: string;
  kind: string;
  shape?: number[];
  dtype?: string;
  value: Scalar;
}

export interface Visit {
  frame: string;
  compile?: string;
  bindings: ReadonlyMap<string, Expr>;
  observed: Scalars;
  direct?: boolean;
  failed: ReadonlyMap<string, number[]>;
  unsure: ReadonlyMap<string, number[]>;
  on_miss?: string;
}

export interface Call {
  number: number;
  function: string;
  inputs: Input[];
  values: Scalars;
  follows: ReadonlyMap<string, Expr>;
  outcome: string;
  compile?: string;
  visits: Visit[];
  count: number;
  last?: number;
  seconds?: number;
  source?: Source;
  rebuilt?: boolean;
  dispatch?: string;
  failure?: Failure;
}

export interface SizeSymbol {
  name: string;
  sources: string[];
  lower: Scalar;
  upper: Scalar;
  example: Scalar;
  replacement?: Expr;
  reason?: string;
  source?: Source;
  op?: string;
}

export interface Guard {
  text: string;
  kind: string;
  expr?: Expr;
  stage?: string;
  backward?: boolean;
  source?: Source;
  compiler_source?: Source;
  op?: string;
  cause?: string;
  fatal?: boolean;
  reads: string[];
  type?: string;
}

export interface GraphBreak {
  reason: string;
  source?: Source;
  explanation?: string;
}

export interface Value {
  dtype?: string;
  shape?: Expr[];
  stride?: Expr[];
  device?: string;
  expr?: Expr;
}

export interface Lowering {
  kind: string;
  buffers?: string[];
  text?: string;
}

export interface GraphNode {
  name: string;
  kind: string;
  op: string;
  args: string;
  inputs: string[];
  values: Value[];
  source?: Source;
  module: string[];
  origins: string[];
  subgraphs: string[];
  lowering?: Lowering;
}

export interface Graph {
  nodes: GraphNode[];
  subgraphs: ReadonlyMap<string, Graph>;
}

export interface Kernel {
  name: string;
  kind: string;
  nodes: string[];
  buffers: string[];
  lines: [number, number][];
}

export interface Listing {
  text: string;
  language: string;
  kernels: Kernel[];
}

export interface Stage {
  name: string;
  title: string;
  backward: boolean;
  is_pass?: boolean;
  seconds?: number;
  graph?: Graph;
  listing?: Listing;
}

export interface Compile {
  id: string;
  function: string;
  frame: string;
  outcome: string;
  seconds?: number;
  cache?: string;
  call?: number;
  source?: Source;
  backend?: string;
  stages: Stage[];
  symbols: SizeSymbol[];
  guards: Guard[];
  guards_known: boolean;
  example: Scalars;
  state: Scalars;
  conflicts: ReadonlyMap<string, number[]>;
  rivals: string[];
  reasons: string[];
  rejections: { compile: string; reason: string; guards: number[] }[];
  branches?: boolean;
  breaks: GraphBreak[];
  skipped?: string;
  reads_sizes?: boolean;
  options: ReadonlyMap<string, string>;
  rank?: number;
  stack: Source[];
  metrics: Scalars;
  collectives: string[];
  cudagraphs_skipped?: string;
  failure?: Failure;
}

export interface Cache {
  frame: string;
  compiles: string[];
  on_miss: string;
  limit?: number;
}

export interface Part {
  name: string;
  text: string;
  expr: Expr;
  value: Scalar;
}

export interface Expression {
  parts: Part[];
  assumes: Expr[];
  assumes_text: string;
}

export interface Finding {
  kind: string;
  message: string;
  title: string;
  explanation: string;
  stage?: string;
  function?: string;
  compile?: string;
  call?: number;
  backward?: boolean;
  op?: string;
  node?: string;
  source?: Source;
  related: Source[];
  compiler_source?: Source;
  exception?: string;
  sizes: Scalars;
  values: Scalars;
  expressions: Expression[];
  compiles: string[];
  closest?: string;
  guards: number[];
  hints: string[];
  traceback?: string;
}

export interface Outcome {
  outcome: string;
  same_as_recorded?: boolean;
  findings: Finding[];
  values: Scalars;
  verified?: boolean;
  function?: string;
  sizes: Scalars;
  mode: string;
  depth?: string;
  message: string;
  seconds?: number;
}

export interface Region {
  condition: string;
  expr: Expr;
  count: number;
  example: Scalars;
  compile?: string;
  outcome: string;
  tried: number;
  verdict?: string;
  message?: string;
}

export interface SizeMap {
  ranges: ReadonlyMap<string, [start: number, stop: number, step: number]>;
  regions: Region[];
  probes: number;
  function?: string;
  complete: boolean;
  fixed: Scalars;
  tied: ReadonlyMap<string, string[]>;
  verified?: boolean;
  message?: string;
}

export interface Fix {
  summary: string;
  code: string;
  cost: string;
  verified: boolean;
  patch?: string;
  doubt?: string;
  new_findings: { kind: string; title: string; source?: Source }[];
  runs_eagerly: { source: Source; whole_function?: boolean }[];
}

/** The part of a run that grows while a panel is open. */
export interface Results {
  probes: Outcome[];
  maps: SizeMap[];
  fixes: Fix[];
  advice?: { message: string; rejected: { summary: string; reason: string }[] };
}

export interface Run extends Results {
  origin: string;
  calls: Call[];
  call_count: number;
  compared?: number;
  compiles: Compile[];
  compileById: ReadonlyMap<string, Compile>;
  caches: Cache[];
  findings: Finding[];
  notes: string[];
  versions: ReadonlyMap<string, string>;
  options: ReadonlyMap<string, string>;
  files: ReadonlyMap<string, string>;
}
