"""The closed sets of words that the model's fields take."""

from typing import Literal, get_args

FaultKind = Literal["error", "crash", "wrong_result"]
Kind = Literal[
    FaultKind,
    "divergence",
    "misuse",
    "recompile_limit",
    "recompile",
    "graph_break",
    "specialized",
    "cudagraphs_skipped",
    "cudagraphs_per_size",
    "cudagraphs_rerecorded",
    "slow_compile",
    "unread_text",
]
KINDS: tuple[Kind, ...] = get_args(Kind)
"""The kinds of finding, worst first."""
FAULTS: tuple[FaultKind, ...] = get_args(FaultKind)

Origin = Literal["recording", "postmortem", "cache", "trace", "log", "program"]
TorchStage = Literal["trace", "backend", "aot", "lowering", "codegen", "guard", "runtime"]
"""The model's own fields for a stage are plain text, since for IREE and Julia they hold the name of any pass."""
InputKind = Literal["tensor", "int", "float", "bool", "str", "none"]
NodeKind = Literal["input", "op", "constant", "output"]
GuardKind = Literal["global", "type", "tensor", "structure", "identity", "parameter", "value", "shape", "other"]
"""In the order of how much a failed one tells."""
GuardCause = Literal["static", "zero_one", "duck", "layout", "marked", "decision", "required", "cache"]
SymbolReason = Literal["marked", "unbacked", "dynamic", "listed", "automatic", "rank", "profile", "inherited", "data"]
StaticReason = Literal["parameter", "marked", "option", "zero_one", "unchanged"]
GuardTopic = Literal[
    "class",
    "object",
    "aliasing",
    "constant",
    "none",
    "length",
    "keys",
    "member",
    "attribute",
    "iterator",
    "dispatch",
    "subclass",
    "transform",
    "saved_hooks",
    "function_mode",
    "device",
    "setting",
    "form",
]
OutlookState = Literal["settled", "growing", "limit", "unknown"]
FailureCause = Literal[
    "undecided",
    "not_concrete",
    "data_dependent",
    "constraint",
    "guard_raised",
    "guard_false",
    "assertion",
    "bad_code",
    "overwritten_output",
    "wrong_strides",
    "out_of_resources",
    "out_of_bounds",
    "result_written",
    "donated_buffer",
    "no_fake_kernel",
    "control_flow",
    "device_assert",
    "double_backward",
    "refused_compile",
    "missed_compile",
    "dropped_casts",
    "unused_result",
    "unguarded_hook",
    "branch_on_tensor",
    "number_from_tensor",
    "size_from_data",
    "causal_probe",
    "print_call",
    "warning_call",
    "logger_call",
    "duplicate_input",
    "setup",
    "prefixed_keys",
    "ddp_splitter",
    "unguarded_input",
    "plain_call",
    "library_call",
    "other_method",
    "other_entry",
    "switched_off",
    "dispatch_mode",
    "shared_weights",
    "pickled",
    "traced_again",
    "refused_input",
    "undeclared_write",
    "undeclared_alias",
    "wrong_fake_kernel",
    "unknown_output",
    "array_in_inference",
    "recomputed",
    "prefixed_names",
    "stale_cache",
    "other_object",
    "not_forwarded",
    "other_thread",
]
"""Why code fails. What Dynamo cannot trace has one cause, whether that is a graph break or an error."""
FROM_DATA: tuple[FailureCause, ...] = (
    "data_dependent",
    "branch_on_tensor",
    "number_from_tensor",
    "size_from_data",
    "causal_probe",
)
"""The compiler needs to know something that only the values in a tensor can tell."""
Cause = Literal[FailureCause, GuardCause, "parameter_size", "mode"]
"""Of a finding. Besides a guard's own cause, a recompile has the size of a parameter or a buffer, or a mode of torch's
such as `no_grad`."""
CacheResult = Literal["miss", "bypass", "hit"]
"""The first of these that any graph of a compile had stands for the compile."""
Wrapper = Literal["DDP", "FSDP"]
Skipped = Literal["recompile_limit", "graph_break", "empty"]
CompileOutcome = Literal["ok", "error", "unfinished"]
CallOutcome = Literal["compile", "reuse", "eager", "error", "unfinished"]
ProbeOutcome = Literal["ok", FaultKind, "timeout", "invalid", "unknown"]
Dispatch = Literal["guards", "eager", "unknown"]
OnMiss = Literal["recompile", "eager", "error", "unknown"]
Verdict = Literal["reuse", OnMiss]
Mode = Literal["replay", "fresh", "static"]
Depth = Literal["run", "node"]
Tried = Literal["replay", "rerun"]
WhyNone = Literal["not_needed", "no_known_cure", "all_failed", "not_tried"]
"""Why a search has no fix to show."""
Measure = Literal["faults", "compiles", "graph_breaks", "operations", "call_seconds"]
"""What a patch can make better or worse."""
TieEvidence = Literal["guards", "calls", "mask", "eager"]
Speed = Literal["faster", "slower", "same", "unknown"]
