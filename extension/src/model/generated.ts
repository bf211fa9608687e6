// Written by `make generate` from compdbg/model, which documents each field. Do not edit.

import { type Expr, readScalar, type Scalar } from "../shapes/expr";
import { type Json, list, NONE, table } from "./json";

export const FORMAT_VERSION = 3;

export interface Run {
  origin: "recording" | "postmortem" | "cache" | "trace" | "log" | "program";
  calls: Call[];
  call_count: number;
  compiles: Compile[];
  caches: Cache[];
  failures: Failure[];
  findings: Finding[];
  outlook: Outlook;
  notes: string[];
  versions: ReadonlyMap<string, string>;
  options: ReadonlyMap<string, string>;
  files: ReadonlyMap<string, string>;
  probes: Outcome[];
  maps: SizeMap[];
  fixes: Fix[];
  advice?: Advice;
  compared?: number;
  callers: Caller[];
  redacted: boolean;
  ties: Tie[];
  forecast?: Forecast;
  profiles: Profile[];
  ending?: Ending;
  modules: ReadonlyMap<string, string>;
}

export function readRun(json: Json): Run {
  return {
    origin: json.origin,
    calls: list(readCall)(json.calls),
    call_count: json.call_count ?? 0,
    compiles: list(readCompile)(json.compiles),
    caches: list(readCache)(json.caches),
    failures: list(readFailure)(json.failures),
    findings: list(readFinding)(json.findings),
    outlook: readOutlook(json.outlook ?? {}),
    notes: json.notes ?? NONE,
    versions: table()(json.versions),
    options: table()(json.options),
    files: table()(json.files),
    probes: list(readOutcome)(json.probes),
    maps: list(readSizeMap)(json.maps),
    fixes: list(readFix)(json.fixes),
    advice: json.advice ? readAdvice(json.advice) : undefined,
    compared: json.compared,
    callers: list(readCaller)(json.callers),
    redacted: json.redacted ?? false,
    ties: list(readTie)(json.ties),
    forecast: json.forecast ? readForecast(json.forecast) : undefined,
    profiles: list(readProfile)(json.profiles),
    ending: json.ending ? readEnding(json.ending) : undefined,
    modules: table()(json.modules),
  };
}

export interface Call {
  number: number;
  function: string;
  inputs: Input[];
  values: ReadonlyMap<string, Scalar>;
  follows: ReadonlyMap<string, Expr>;
  outcome: "compile" | "reuse" | "eager" | "error" | "unfinished";
  compile?: string;
  visits: Visit[];
  count: number;
  last?: number;
  seconds?: number;
  source?: Source;
  rebuilt: boolean;
  failure?: Failure;
  failed_in?: string;
  dispatch: "guards" | "eager" | "unknown";
  structure?: string;
}

export function readCall(json: Json): Call {
  return {
    number: json.number,
    function: json.function,
    inputs: list(readInput)(json.inputs),
    values: table(readScalar)(json.values),
    follows: table()(json.follows),
    outcome: json.outcome ?? "reuse",
    compile: json.compile,
    visits: list(readVisit)(json.visits),
    count: json.count ?? 1,
    last: json.last,
    seconds: json.seconds,
    source: json.source ? readSource(json.source) : undefined,
    rebuilt: json.rebuilt ?? false,
    failure: json.failure ? readFailure(json.failure) : undefined,
    failed_in: json.failed_in,
    dispatch: json.dispatch ?? "guards",
    structure: json.structure,
  };
}

export interface Input {
  name: string;
  kind: "tensor" | "int" | "float" | "bool" | "str" | "none";
  shape?: number[];
  stride?: number[];
  dtype?: string;
  device?: string;
  requires_grad: boolean;
  value: Scalar;
  alias?: string;
}

export function readInput(json: Json): Input {
  return {
    name: json.name,
    kind: json.kind,
    shape: json.shape,
    stride: json.stride,
    dtype: json.dtype,
    device: json.device,
    requires_grad: json.requires_grad ?? false,
    value: readScalar(json.value),
    alias: json.alias,
  };
}

export interface Visit {
  frame: string;
  compile?: string;
  bindings: ReadonlyMap<string, Expr>;
  observed: ReadonlyMap<string, Scalar>;
  direct: boolean;
  failed: ReadonlyMap<string, number[]>;
  unsure: ReadonlyMap<string, number[]>;
  on_miss?: "recompile" | "eager" | "error" | "unknown";
  fed_by?: string;
  followed_by?: string;
  gap: boolean;
}

export function readVisit(json: Json): Visit {
  return {
    frame: json.frame,
    compile: json.compile,
    bindings: table()(json.bindings),
    observed: table(readScalar)(json.observed),
    direct: json.direct ?? false,
    failed: table()(json.failed),
    unsure: table()(json.unsure),
    on_miss: json.on_miss,
    fed_by: json.fed_by,
    followed_by: json.followed_by,
    gap: json.gap ?? false,
  };
}

export interface Source {
  file: string;
  line: number;
  text?: string;
  function?: string;
  package?: string;
}

export function readSource(json: Json): Source {
  return {
    file: json.file,
    line: json.line,
    text: json.text,
    function: json.function,
    package: json.package,
  };
}

export interface Failure {
  message: string;
  kind: "error" | "crash" | "wrong_result" | "divergence" | "misuse" | "recompile_limit" | "recompile" | "graph_break" | "specialized" | "cudagraphs_skipped" | "cudagraphs_per_size" | "cudagraphs_rerecorded" | "slow_compile" | "unread_text";
  exception?: string;
  stage?: string;
  backward: boolean;
  op?: string;
  node?: string;
  source?: Source;
  likely: boolean;
  related: Source[];
  compiler_source?: Source;
  expressions: ReadonlyMap<string, Expr>;
  cause?: "undecided" | "not_concrete" | "data_dependent" | "constraint" | "guard_raised" | "guard_false" | "assertion" | "bad_code" | "overwritten_output" | "wrong_strides" | "out_of_resources" | "out_of_bounds" | "result_written" | "donated_buffer" | "no_fake_kernel" | "control_flow" | "device_assert" | "double_backward" | "refused_compile" | "missed_compile" | "dropped_casts" | "unused_result" | "unguarded_hook" | "branch_on_tensor" | "number_from_tensor" | "size_from_data" | "causal_probe" | "print_call" | "warning_call" | "logger_call" | "duplicate_input" | "setup" | "prefixed_keys" | "ddp_splitter" | "unguarded_input" | "plain_call" | "library_call" | "other_method" | "other_entry" | "switched_off" | "dispatch_mode" | "shared_weights" | "pickled" | "traced_again" | "refused_input" | "undeclared_write" | "undeclared_alias" | "wrong_fake_kernel" | "unknown_output" | "array_in_inference" | "recomputed" | "prefixed_names" | "stale_cache" | "other_object" | "not_forwarded" | "other_thread";
  detail?: string;
  sizes?: string[];
  hints?: string[];
  correction?: string;
  asserted?: string;
  traceback?: string;
  suppressed: boolean;
  kernel?: string;
}

export function readFailure(json: Json): Failure {
  return {
    message: json.message,
    kind: json.kind ?? "error",
    exception: json.exception,
    stage: json.stage,
    backward: json.backward ?? false,
    op: json.op,
    node: json.node,
    source: json.source ? readSource(json.source) : undefined,
    likely: json.likely ?? false,
    related: list(readSource)(json.related),
    compiler_source: json.compiler_source ? readSource(json.compiler_source) : undefined,
    expressions: table()(json.expressions),
    cause: json.cause,
    detail: json.detail,
    sizes: json.sizes,
    hints: json.hints,
    correction: json.correction,
    asserted: json.asserted,
    traceback: json.traceback,
    suppressed: json.suppressed ?? false,
    kernel: json.kernel,
  };
}

export interface Compile {
  id: string;
  function: string;
  frame: string;
  outcome: "ok" | "error" | "unfinished";
  seconds?: number;
  cache?: "miss" | "bypass" | "hit";
  call?: number;
  source?: Source;
  backend?: string;
  stages: Stage[];
  symbols: SizeSymbol[];
  guards: Guard[];
  guards_known: boolean;
  example: ReadonlyMap<string, Scalar>;
  state: ReadonlyMap<string, Scalar>;
  conflicts: ReadonlyMap<string, number[]>;
  rivals: string[];
  reasons: string[];
  rejections: Rejection[];
  breaks: GraphBreak[];
  branches: boolean;
  skipped?: "recompile_limit" | "graph_break" | "empty";
  reads_sizes: boolean;
  failure?: Failure;
  options: ReadonlyMap<string, string>;
  rank?: number;
  stack: Source[];
  parent?: string;
  aliases: ReadonlyMap<string, string>;
  routes: Source[][];
  metrics: ReadonlyMap<string, Scalar>;
  collectives: string[];
  cudagraphs_skipped?: string;
  static: ReadonlyMap<string, "parameter" | "marked" | "option" | "zero_one" | "unchanged">;
  cudagraphs_skipped_at?: Source;
  cudagraphs_recorded: number;
  cache_key: ReadonlyMap<string, string>;
  compiles_left?: number;
  cudagraph_gaps: CudaGraphGap[];
  cudagraph_parts?: number;
  cudagraphs_rerecorded: number;
  cudagraphs_moved: string[];
  bypasses: CacheBypass[];
  disk_caches: ReadonlyMap<string, "miss" | "bypass" | "hit">;
}

export function readCompile(json: Json): Compile {
  return {
    id: json.id,
    function: json.function,
    frame: json.frame ?? "",
    outcome: json.outcome ?? "ok",
    seconds: json.seconds,
    cache: json.cache,
    call: json.call,
    source: json.source ? readSource(json.source) : undefined,
    backend: json.backend,
    stages: list(readStage)(json.stages),
    symbols: list(readSizeSymbol)(json.symbols),
    guards: list(readGuard)(json.guards),
    guards_known: json.guards_known ?? true,
    example: table(readScalar)(json.example),
    state: table(readScalar)(json.state),
    conflicts: table()(json.conflicts),
    rivals: json.rivals ?? NONE,
    reasons: json.reasons ?? NONE,
    rejections: list(readRejection)(json.rejections),
    breaks: list(readGraphBreak)(json.breaks),
    branches: json.branches ?? false,
    skipped: json.skipped,
    reads_sizes: json.reads_sizes ?? false,
    failure: json.failure ? readFailure(json.failure) : undefined,
    options: table()(json.options),
    rank: json.rank,
    stack: list(readSource)(json.stack),
    parent: json.parent,
    aliases: table()(json.aliases),
    routes: list(list(readSource))(json.routes),
    metrics: table(readScalar)(json.metrics),
    collectives: json.collectives ?? NONE,
    cudagraphs_skipped: json.cudagraphs_skipped,
    static: table()(json.static),
    cudagraphs_skipped_at: json.cudagraphs_skipped_at ? readSource(json.cudagraphs_skipped_at) : undefined,
    cudagraphs_recorded: json.cudagraphs_recorded ?? 0,
    cache_key: table()(json.cache_key),
    compiles_left: json.compiles_left,
    cudagraph_gaps: list(readCudaGraphGap)(json.cudagraph_gaps),
    cudagraph_parts: json.cudagraph_parts,
    cudagraphs_rerecorded: json.cudagraphs_rerecorded ?? 0,
    cudagraphs_moved: json.cudagraphs_moved ?? NONE,
    bypasses: list(readCacheBypass)(json.bypasses),
    disk_caches: table()(json.disk_caches),
  };
}

export interface Stage {
  name: string;
  title: string;
  backward: boolean;
  is_pass: boolean;
  seconds?: number;
  graph?: Graph;
  listing?: Listing;
  joint: boolean;
}

export function readStage(json: Json): Stage {
  return {
    name: json.name,
    title: json.title,
    backward: json.backward ?? false,
    is_pass: json.is_pass ?? false,
    seconds: json.seconds,
    graph: json.graph ? readGraph(json.graph) : undefined,
    listing: json.listing ? readListing(json.listing) : undefined,
    joint: json.joint ?? false,
  };
}

export interface Graph {
  nodes: GraphNode[];
  subgraphs: ReadonlyMap<string, Graph>;
}

export function readGraph(json: Json): Graph {
  return {
    nodes: list(readGraphNode)(json.nodes),
    subgraphs: table(readGraph)(json.subgraphs),
  };
}

export interface GraphNode {
  name: string;
  kind: "input" | "op" | "constant" | "output";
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

export function readGraphNode(json: Json): GraphNode {
  return {
    name: json.name,
    kind: json.kind,
    op: json.op ?? "",
    args: json.args ?? "",
    inputs: json.inputs ?? NONE,
    values: list(readValue)(json.values),
    source: json.source ? readSource(json.source) : undefined,
    module: json.module ?? NONE,
    origins: json.origins ?? NONE,
    subgraphs: json.subgraphs ?? NONE,
    lowering: json.lowering ? readLowering(json.lowering) : undefined,
  };
}

export interface Value {
  dtype?: string;
  shape?: Expr[];
  stride?: Expr[];
  device?: string;
  expr?: Expr;
}

export function readValue(json: Json): Value {
  return {
    dtype: json.dtype,
    shape: json.shape,
    stride: json.stride,
    device: json.device,
    expr: json.expr,
  };
}

export interface Lowering {
  kind: string;
  buffers: string[];
  text?: string;
}

export function readLowering(json: Json): Lowering {
  return {
    kind: json.kind,
    buffers: json.buffers ?? NONE,
    text: json.text,
  };
}

export interface Listing {
  text: string;
  language: string;
  kernels: Kernel[];
  exact: boolean;
}

export function readListing(json: Json): Listing {
  return {
    text: json.text,
    language: json.language,
    kernels: list(readKernel)(json.kernels),
    exact: json.exact ?? false,
  };
}

export interface Kernel {
  name: string;
  kind: string;
  nodes: string[];
  buffers: string[];
  lines: [number, number][];
  subgraph: string[];
  tuning?: Tuning;
  sources: Source[];
}

export function readKernel(json: Json): Kernel {
  return {
    name: json.name,
    kind: json.kind,
    nodes: json.nodes ?? NONE,
    buffers: json.buffers ?? NONE,
    lines: json.lines ?? NONE,
    subgraph: json.subgraph ?? NONE,
    tuning: json.tuning ? readTuning(json.tuning) : undefined,
    sources: list(readSource)(json.sources),
  };
}

export interface Tuning {
  chosen?: string;
  candidates?: number;
  timings: ReadonlyMap<string, number>;
  cache?: string;
  compile_seconds?: number;
}

export function readTuning(json: Json): Tuning {
  return {
    chosen: json.chosen,
    candidates: json.candidates,
    timings: table()(json.timings),
    cache: json.cache,
    compile_seconds: json.compile_seconds,
  };
}

export interface SizeSymbol {
  name: string;
  sources: string[];
  lower: Scalar;
  upper: Scalar;
  example: Scalar;
  replacement?: Expr;
  reason?: "marked" | "unbacked" | "dynamic" | "listed" | "automatic" | "rank" | "profile" | "inherited" | "data";
  source?: Source;
  op?: string;
}

export function readSizeSymbol(json: Json): SizeSymbol {
  return {
    name: json.name,
    sources: json.sources ?? NONE,
    lower: readScalar(json.lower),
    upper: readScalar(json.upper),
    example: readScalar(json.example),
    replacement: json.replacement,
    reason: json.reason,
    source: json.source ? readSource(json.source) : undefined,
    op: json.op,
  };
}

export interface Guard {
  text: string;
  kind: "global" | "type" | "tensor" | "structure" | "identity" | "parameter" | "value" | "shape" | "other";
  expr?: Expr;
  stage?: string;
  backward: boolean;
  source?: Source;
  compiler_source?: Source;
  op?: string;
  cause?: "static" | "zero_one" | "duck" | "layout" | "marked" | "decision" | "required" | "cache";
  fatal: boolean;
  reads: string[];
  type?: string;
  topic?: "class" | "object" | "aliasing" | "constant" | "none" | "length" | "keys" | "member" | "attribute" | "iterator" | "dispatch" | "subclass" | "transform" | "saved_hooks" | "function_mode" | "device" | "setting" | "form";
}

export function readGuard(json: Json): Guard {
  return {
    text: json.text,
    kind: json.kind ?? "other",
    expr: json.expr,
    stage: json.stage,
    backward: json.backward ?? false,
    source: json.source ? readSource(json.source) : undefined,
    compiler_source: json.compiler_source ? readSource(json.compiler_source) : undefined,
    op: json.op,
    cause: json.cause,
    fatal: json.fatal ?? false,
    reads: json.reads ?? NONE,
    type: json.type,
    topic: json.topic,
  };
}

export interface Rejection {
  compile: string;
  reason: string;
  guards: number[];
  came: string[];
  went: string[];
}

export function readRejection(json: Json): Rejection {
  return {
    compile: json.compile,
    reason: json.reason,
    guards: json.guards ?? NONE,
    came: json.came ?? NONE,
    went: json.went ?? NONE,
  };
}

export interface GraphBreak {
  reason: string;
  source?: Source;
  explanation?: string;
  hints: string[];
  compiler_source?: Source;
  wrapper?: "DDP" | "FSDP";
  type?: string;
  cause?: "undecided" | "not_concrete" | "data_dependent" | "constraint" | "guard_raised" | "guard_false" | "assertion" | "bad_code" | "overwritten_output" | "wrong_strides" | "out_of_resources" | "out_of_bounds" | "result_written" | "donated_buffer" | "no_fake_kernel" | "control_flow" | "device_assert" | "double_backward" | "refused_compile" | "missed_compile" | "dropped_casts" | "unused_result" | "unguarded_hook" | "branch_on_tensor" | "number_from_tensor" | "size_from_data" | "causal_probe" | "print_call" | "warning_call" | "logger_call" | "duplicate_input" | "setup" | "prefixed_keys" | "ddp_splitter" | "unguarded_input" | "plain_call" | "library_call" | "other_method" | "other_entry" | "switched_off" | "dispatch_mode" | "shared_weights" | "pickled" | "traced_again" | "refused_input" | "undeclared_write" | "undeclared_alias" | "wrong_fake_kernel" | "unknown_output" | "array_in_inference" | "recomputed" | "prefixed_names" | "stale_cache" | "other_object" | "not_forwarded" | "other_thread";
}

export function readGraphBreak(json: Json): GraphBreak {
  return {
    reason: json.reason,
    source: json.source ? readSource(json.source) : undefined,
    explanation: json.explanation,
    hints: json.hints ?? NONE,
    compiler_source: json.compiler_source ? readSource(json.compiler_source) : undefined,
    wrapper: json.wrapper,
    type: json.type,
    cause: json.cause,
  };
}

export interface CudaGraphGap {
  reason?: string;
  source?: Source;
  op?: string;
  backward: boolean;
}

export function readCudaGraphGap(json: Json): CudaGraphGap {
  return {
    reason: json.reason,
    source: json.source ? readSource(json.source) : undefined,
    op: json.op,
    backward: json.backward ?? false,
  };
}

export interface CacheBypass {
  stage: string;
  reason: string;
  source?: Source;
}

export function readCacheBypass(json: Json): CacheBypass {
  return {
    stage: json.stage,
    reason: json.reason,
    source: json.source ? readSource(json.source) : undefined,
  };
}

export interface Cache {
  frame: string;
  compiles: string[];
  on_miss: "recompile" | "eager" | "error" | "unknown";
  limit?: number;
}

export function readCache(json: Json): Cache {
  return {
    frame: json.frame,
    compiles: json.compiles ?? NONE,
    on_miss: json.on_miss ?? "recompile",
    limit: json.limit,
  };
}

export interface Finding {
  kind: "error" | "crash" | "wrong_result" | "divergence" | "misuse" | "recompile_limit" | "recompile" | "graph_break" | "specialized" | "cudagraphs_skipped" | "cudagraphs_per_size" | "cudagraphs_rerecorded" | "slow_compile" | "unread_text";
  message: string;
  title: string;
  explanation: string;
  stage?: string;
  function?: string;
  compile?: string;
  call?: number;
  backward: boolean;
  op?: string;
  node?: string;
  source?: Source;
  related: Source[];
  compiler_source?: Source;
  exception?: string;
  sizes: ReadonlyMap<string, Scalar>;
  values: ReadonlyMap<string, Scalar>;
  expressions: Expression[];
  expr?: Expr;
  compiles: string[];
  closest?: string;
  guards: number[];
  hints: string[];
  traceback?: string;
  because?: number;
  expected: boolean;
  seconds?: number;
  callers: Source[];
  outdated: boolean;
  scope?: string;
  subject?: string;
  cause?: "undecided" | "not_concrete" | "data_dependent" | "constraint" | "guard_raised" | "guard_false" | "assertion" | "bad_code" | "overwritten_output" | "wrong_strides" | "out_of_resources" | "out_of_bounds" | "result_written" | "donated_buffer" | "no_fake_kernel" | "control_flow" | "device_assert" | "double_backward" | "refused_compile" | "missed_compile" | "dropped_casts" | "unused_result" | "unguarded_hook" | "branch_on_tensor" | "number_from_tensor" | "size_from_data" | "causal_probe" | "print_call" | "warning_call" | "logger_call" | "duplicate_input" | "setup" | "prefixed_keys" | "ddp_splitter" | "unguarded_input" | "plain_call" | "library_call" | "other_method" | "other_entry" | "switched_off" | "dispatch_mode" | "shared_weights" | "pickled" | "traced_again" | "refused_input" | "undeclared_write" | "undeclared_alias" | "wrong_fake_kernel" | "unknown_output" | "array_in_inference" | "recomputed" | "prefixed_names" | "stale_cache" | "other_object" | "not_forwarded" | "other_thread" | "static" | "zero_one" | "duck" | "layout" | "marked" | "decision" | "required" | "cache" | "parameter_size" | "mode";
  said?: string;
}

export function readFinding(json: Json): Finding {
  return {
    kind: json.kind,
    message: json.message,
    title: json.title ?? "",
    explanation: json.explanation ?? "",
    stage: json.stage,
    function: json.function,
    compile: json.compile,
    call: json.call,
    backward: json.backward ?? false,
    op: json.op,
    node: json.node,
    source: json.source ? readSource(json.source) : undefined,
    related: list(readSource)(json.related),
    compiler_source: json.compiler_source ? readSource(json.compiler_source) : undefined,
    exception: json.exception,
    sizes: table(readScalar)(json.sizes),
    values: table(readScalar)(json.values),
    expressions: list(readExpression)(json.expressions),
    expr: json.expr,
    compiles: json.compiles ?? NONE,
    closest: json.closest,
    guards: json.guards ?? NONE,
    hints: json.hints ?? NONE,
    traceback: json.traceback,
    because: json.because,
    expected: json.expected ?? false,
    seconds: json.seconds,
    callers: list(readSource)(json.callers),
    outdated: json.outdated ?? false,
    scope: json.scope,
    subject: json.subject,
    cause: json.cause,
    said: json.said,
  };
}

export interface Expression {
  parts: Part[];
  assumes: Expr[];
  assumes_text: string;
}

export function readExpression(json: Json): Expression {
  return {
    parts: list(readPart)(json.parts),
    assumes: json.assumes ?? NONE,
    assumes_text: json.assumes_text ?? "",
  };
}

export interface Part {
  name: string;
  text: string;
  expr: Expr;
  value: Scalar;
}

export function readPart(json: Json): Part {
  return {
    name: json.name,
    text: json.text,
    expr: json.expr,
    value: readScalar(json.value),
  };
}

export interface Outlook {
  state: "settled" | "growing" | "limit" | "unknown";
  message: string;
}

export function readOutlook(json: Json): Outlook {
  return {
    state: json.state ?? "unknown",
    message: json.message ?? "",
  };
}

export interface Outcome {
  outcome: "ok" | "error" | "crash" | "wrong_result" | "timeout" | "invalid" | "unknown";
  same_as_recorded?: boolean;
  findings: Finding[];
  values: ReadonlyMap<string, Scalar>;
  verified: boolean;
  function?: string;
  sizes: ReadonlyMap<string, Scalar>;
  mode: "replay" | "fresh" | "static";
  depth?: string;
  message: string;
  seconds?: number;
  compiles: number;
}

export function readOutcome(json: Json): Outcome {
  return {
    outcome: json.outcome,
    same_as_recorded: json.same_as_recorded,
    findings: list(readFinding)(json.findings),
    values: table(readScalar)(json.values),
    verified: json.verified ?? false,
    function: json.function,
    sizes: table(readScalar)(json.sizes),
    mode: json.mode ?? "replay",
    depth: json.depth,
    message: json.message ?? "",
    seconds: json.seconds,
    compiles: json.compiles ?? 0,
  };
}

export interface SizeMap {
  ranges: ReadonlyMap<string, [number, number, number]>;
  regions: Region[];
  probes: number;
  function?: string;
  complete: boolean;
  fixed: ReadonlyMap<string, Scalar>;
  tied: ReadonlyMap<string, string[]>;
  verified: boolean;
  message: string;
  follows: ReadonlyMap<string, Expr>;
  listed: ReadonlyMap<string, Scalar[]>;
}

export function readSizeMap(json: Json): SizeMap {
  return {
    ranges: table()(json.ranges),
    regions: list(readRegion)(json.regions),
    probes: json.probes ?? 0,
    function: json.function,
    complete: json.complete ?? true,
    fixed: table(readScalar)(json.fixed),
    tied: table()(json.tied),
    verified: json.verified ?? false,
    message: json.message ?? "",
    follows: table()(json.follows),
    listed: table(list(readScalar))(json.listed),
  };
}

export interface Region {
  condition: string;
  expr: Expr;
  count: number;
  example: ReadonlyMap<string, Scalar>;
  compile?: string;
  outcome: "ok" | "error" | "crash" | "wrong_result" | "timeout" | "invalid" | "unknown";
  tried: number;
  verdict: "reuse" | "recompile" | "eager" | "error" | "unknown";
  compiles: number;
  message: string;
}

export function readRegion(json: Json): Region {
  return {
    condition: json.condition,
    expr: json.expr,
    count: json.count,
    example: table(readScalar)(json.example),
    compile: json.compile,
    outcome: json.outcome ?? "unknown",
    tried: json.tried ?? 0,
    verdict: json.verdict ?? "unknown",
    compiles: json.compiles ?? 0,
    message: json.message ?? "",
  };
}

export interface Fix {
  summary: string;
  code: string;
  cost: string;
  verified: boolean;
  patch?: string;
  doubt?: string;
  new_findings: NewFinding[];
  runs_eagerly: EagerWork[];
  rewrites: Rewrite[];
  library_patch?: string;
  tried: "replay" | "rerun";
  before?: Totals;
  after?: Totals;
  remaining: NewFinding[];
  workaround: boolean;
  same_results?: boolean;
  counterexample?: Counterexample;
  compared: number;
  other_inputs: number;
  better: ("faults" | "compiles" | "graph_breaks" | "operations" | "call_seconds")[];
  worse: ("faults" | "compiles" | "graph_breaks" | "operations" | "call_seconds")[];
  is_users: boolean;
}

export function readFix(json: Json): Fix {
  return {
    summary: json.summary,
    code: json.code,
    cost: json.cost,
    verified: json.verified,
    patch: json.patch,
    doubt: json.doubt,
    new_findings: list(readNewFinding)(json.new_findings),
    runs_eagerly: list(readEagerWork)(json.runs_eagerly),
    rewrites: list(readRewrite)(json.rewrites),
    library_patch: json.library_patch,
    tried: json.tried ?? "replay",
    before: json.before ? readTotals(json.before) : undefined,
    after: json.after ? readTotals(json.after) : undefined,
    remaining: list(readNewFinding)(json.remaining),
    workaround: json.workaround ?? false,
    same_results: json.same_results,
    counterexample: json.counterexample ? readCounterexample(json.counterexample) : undefined,
    compared: json.compared ?? 0,
    other_inputs: json.other_inputs ?? 0,
    better: json.better ?? NONE,
    worse: json.worse ?? NONE,
    is_users: json.is_users ?? false,
  };
}

export interface NewFinding {
  kind: "error" | "crash" | "wrong_result" | "divergence" | "misuse" | "recompile_limit" | "recompile" | "graph_break" | "specialized" | "cudagraphs_skipped" | "cudagraphs_per_size" | "cudagraphs_rerecorded" | "slow_compile" | "unread_text";
  title: string;
  source?: Source;
}

export function readNewFinding(json: Json): NewFinding {
  return {
    kind: json.kind,
    title: json.title,
    source: json.source ? readSource(json.source) : undefined,
  };
}

export interface EagerWork {
  source: Source;
  whole_function: boolean;
}

export function readEagerWork(json: Json): EagerWork {
  return {
    source: readSource(json.source),
    whole_function: json.whole_function ?? false,
  };
}

export interface Rewrite {
  file: string;
  old: string;
  new: string;
}

export function readRewrite(json: Json): Rewrite {
  return {
    file: json.file,
    old: json.old,
    new: json.new,
  };
}

export interface Totals {
  compiles: number;
  graph_breaks: number;
  seconds: number;
  operations: number;
  call_seconds?: number;
  call_spread?: number;
}

export function readTotals(json: Json): Totals {
  return {
    compiles: json.compiles ?? 0,
    graph_breaks: json.graph_breaks ?? 0,
    seconds: json.seconds ?? 0.0,
    operations: json.operations ?? 0,
    call_seconds: json.call_seconds,
    call_spread: json.call_spread,
  };
}

export interface Counterexample {
  function: string;
  input: string;
  difference: string;
  values: ReadonlyMap<string, string>;
}

export function readCounterexample(json: Json): Counterexample {
  return {
    function: json.function,
    input: json.input,
    difference: json.difference,
    values: table()(json.values),
  };
}

export interface Advice {
  message: string;
  rejected: Rejected[];
  finding: number;
  for_all: boolean;
  why_none?: "not_needed" | "no_known_cure" | "all_failed" | "not_tried";
}

export function readAdvice(json: Json): Advice {
  return {
    message: json.message ?? "",
    rejected: list(readRejected)(json.rejected),
    finding: json.finding ?? 0,
    for_all: json.for_all ?? false,
    why_none: json.why_none,
  };
}

export interface Rejected {
  summary: string;
  reason: string;
}

export function readRejected(json: Json): Rejected {
  return {
    summary: json.summary,
    reason: json.reason,
  };
}

export interface Caller {
  call: number;
  kept: number;
  site?: Site;
  compiled_at?: Site;
  in_thread: boolean;
}

export function readCaller(json: Json): Caller {
  return {
    call: json.call,
    kept: json.kept,
    site: json.site ? readSite(json.site) : undefined,
    compiled_at: json.compiled_at ? readSite(json.compiled_at) : undefined,
    in_thread: json.in_thread ?? false,
  };
}

export interface Site {
  source: Source;
  end?: [number, number];
}

export function readSite(json: Json): Site {
  return {
    source: readSource(json.source),
    end: json.end,
  };
}

export interface Tie {
  function: string;
  size: string;
  leader: string;
  because: "guards" | "calls" | "mask" | "eager";
  scale: number;
  offset: number;
  plus?: string;
}

export function readTie(json: Json): Tie {
  return {
    function: json.function,
    size: json.size,
    leader: json.leader,
    because: json.because,
    scale: json.scale ?? 1,
    offset: json.offset ?? 0,
    plus: json.plus,
  };
}

export interface Forecast {
  function: string;
  rows: number;
  mode: "replay" | "fresh" | "static";
  compiles: CompilingRow[];
  eager_at: number[];
  failures: FailingRows[];
  warmup: ReadonlyMap<string, Scalar>[];
  warmup_code?: string;
  buckets: Buckets[];
  traffic: Demand[];
  verified: boolean;
  complete: boolean;
  message: string;
}

export function readForecast(json: Json): Forecast {
  return {
    function: json.function,
    rows: json.rows,
    mode: json.mode ?? "fresh",
    compiles: list(readCompilingRow)(json.compiles),
    eager_at: json.eager_at ?? NONE,
    failures: list(readFailingRows)(json.failures),
    warmup: list(table(readScalar))(json.warmup),
    warmup_code: json.warmup_code,
    buckets: list(readBuckets)(json.buckets),
    traffic: list(readDemand)(json.traffic),
    verified: json.verified ?? false,
    complete: json.complete ?? true,
    message: json.message ?? "",
  };
}

export interface CompilingRow {
  row: number;
  sizes: ReadonlyMap<string, Scalar>;
  compiles: number;
  seconds: number;
  cause: string;
}

export function readCompilingRow(json: Json): CompilingRow {
  return {
    row: json.row,
    sizes: table(readScalar)(json.sizes),
    compiles: json.compiles ?? 1,
    seconds: json.seconds ?? 0.0,
    cause: json.cause ?? "",
  };
}

export interface FailingRows {
  outcome: "ok" | "error" | "crash" | "wrong_result" | "timeout" | "invalid" | "unknown";
  message: string;
  rows: number[];
  sizes: ReadonlyMap<string, Scalar>;
}

export function readFailingRows(json: Json): FailingRows {
  return {
    outcome: json.outcome,
    message: json.message,
    rows: json.rows,
    sizes: table(readScalar)(json.sizes),
  };
}

export interface Buckets {
  compiles: number;
  sizes: ReadonlyMap<string, number[]>;
  wasted: number;
}

export function readBuckets(json: Json): Buckets {
  return {
    compiles: json.compiles,
    sizes: table()(json.sizes),
    wasted: json.wasted,
  };
}

export interface Demand {
  sizes: ReadonlyMap<string, Scalar>;
  rows: number;
}

export function readDemand(json: Json): Demand {
  return {
    sizes: table(readScalar)(json.sizes),
    rows: json.rows,
  };
}

export interface Profile {
  function: string;
  sizes: ReadonlyMap<string, Scalar>;
  eager_seconds?: number;
  compiled_seconds?: number;
  eager_spread?: number;
  compiled_spread?: number;
  verdict: "faster" | "slower" | "same" | "unknown";
  compile_seconds?: number;
  repaid_after?: number;
  kernels: KernelTime[];
  lines: LineTime[];
  backward: boolean;
  verified: boolean;
  message: string;
}

export function readProfile(json: Json): Profile {
  return {
    function: json.function,
    sizes: table(readScalar)(json.sizes),
    eager_seconds: json.eager_seconds,
    compiled_seconds: json.compiled_seconds,
    eager_spread: json.eager_spread,
    compiled_spread: json.compiled_spread,
    verdict: json.verdict ?? "unknown",
    compile_seconds: json.compile_seconds,
    repaid_after: json.repaid_after,
    kernels: list(readKernelTime)(json.kernels),
    lines: list(readLineTime)(json.lines),
    backward: json.backward ?? false,
    verified: json.verified ?? false,
    message: json.message ?? "",
  };
}

export interface KernelTime {
  name: string;
  kind: string;
  seconds: number;
  backward: boolean;
  sources: Source[];
  compile?: string;
}

export function readKernelTime(json: Json): KernelTime {
  return {
    name: json.name,
    kind: json.kind,
    seconds: json.seconds,
    backward: json.backward ?? false,
    sources: list(readSource)(json.sources),
    compile: json.compile,
  };
}

export interface LineTime {
  source: Source;
  seconds: number;
  backward_seconds: number;
  estimated: boolean;
}

export function readLineTime(json: Json): LineTime {
  return {
    source: readSource(json.source),
    seconds: json.seconds,
    backward_seconds: json.backward_seconds ?? 0.0,
    estimated: json.estimated ?? false,
  };
}

export interface Ending {
  status?: number;
  exception?: string;
  source?: Source;
}

export function readEnding(json: Json): Ending {
  return {
    status: json.status,
    exception: json.exception,
    source: json.source ? readSource(json.source) : undefined,
  };
}
