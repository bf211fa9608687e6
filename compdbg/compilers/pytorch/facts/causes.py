"""Reads from torch's own words why it failed or broke the graph, and which of its settings and passes take part.

Dynamo words a graph break and an error under `fullgraph=True` alike, beginning with its `gb_type`.
So one table serves both.
"""

import re
from collections.abc import Iterable
from typing import Literal

from compdbg.model import Source
from compdbg.model.kinds import FailureCause

CompilerPart = Literal["layouts", "patterns", "constant_folding", "vectors", "ddp_splitter"]

_REFUSED: tuple[FailureCause, str] = ("refused_compile", r"Detected\s+recompile\s+when\s+torch\.compile\s+stance")
"""It goes first, since its error quotes the user's lines."""
AT_RUN_TIME: tuple[tuple[FailureCause, str], ...] = (
    _REFUSED,
    ("overwritten_output", r"accessing (?:gradient )?tensor output of CUDAGraphs"),
    ("device_assert", r"CUDA error: device-side assert triggered"),
    ("wrong_strides", r"expected size (?P<size>\d+)==(?P=size), stride \d+==\d+ at dim"),
    ("wrong_fake_kernel", r"(?:expected size \d+==|wrong number of dim)[\s\S]{0,600}op: torch\.ops\.(?!aten\.)"),
    ("out_of_bounds", r"index out of bounds: 0 <= \w+ < |index -?\d+ is out of bounds for|index out of range in self"),
    ("undeclared_alias", r"The output of this custom operator \(1\) must not also be an input"),
    ("result_written", r"Output \d+ of CompiledFunction\w* is a view and "),
    ("donated_buffer", r"compiled with non-empty donated buffers"),
    ("double_backward", r"does not currently support double backward"),
)
_CAUSES: tuple[tuple[FailureCause, str], ...] = (
    _REFUSED,
    ("constraint", r"^ConstraintViolationError|^UserError: Constraints violated"),
    ("branch_on_tensor", r"Data-dependent branching(?! with non-constant)"),
    ("print_call", r"trace builtin operator `print`"),
    ("warning_call", r"trace the Python builtin `_warnings\.warn\b"),
    ("logger_call", r"Logger (?:methods? )?not supported"),
    ("duplicate_input", r"autograd\.Function\.apply: duplicate tensor input"),
    ("number_from_tensor", r"^(?:Unsupported:? )*Tensor\.(?:item|tolist)|Operator `aten\._local_scalar_dense"),
    ("size_from_data", r"Dynamic shape operator|with data-dependent output shape"),
    ("data_dependent", r"data-dependent|GuardOnDataDependent|[Dd]ata dependent"),
    ("undecided", r"cannot determine truth value"),
    *AT_RUN_TIME,
    ("out_of_resources", r"out of resource|Insufficient registers|too much shared data|Register allocation failed"),
    ("bad_code", r"Triton cannot compile|PTXAS"),
    ("out_of_resources", r"No valid triton configs"),
    ("control_flow", r"(?:aliasing|mutation) during higher order op|might be aliasing the input|Unmatched output spec"),
    ("no_fake_kernel", r"UnsupportedOperatorException|no fake impl"),
    ("bad_code", r"C\+\+ compile error|CompilationError"),
    ("unknown_output", r"Found <class '[^']*'> in output, which is not a known type"),
    ("array_in_inference", r"___from_numpy\(.*dispatch key set mismatch.*ADInplaceOrView"),
    (
        "not_concrete",
        r"should be of numeric type|only concrete integers|[Cc]annot convert (symbols|expression) to"
        r"|with symbolic sizes|is not a constant|cannot be interpreted as an integer",
    ),
)
_PARTS: dict[CompilerPart, str] = {
    "layouts": r"convolution",
    "patterns": r"fx_passes|pattern_matcher",
    "constant_folding": r"constant_folding",
    "vectors": r"VecKernel|Vectorized|at::vec|VecMask",
    "ddp_splitter": r"_dynamo[/\\]backends[/\\]distributed\.py",
}
_SETTING = re.compile(r"(torch\.(?:_dynamo|_functorch|_inductor)\.config\.[\w.]*\w)(?: ?= ?|` to `?)(True|False)")


def cause_of(message: str) -> FailureCause | None:
    """The cause that the words of an error or a graph break show."""
    return next((name for name, pattern in _CAUSES if re.search(pattern, message)), None)


def cause_at(place: Source | None) -> FailureCause | None:
    """The cause that a line of torch's shows, whatever the words are.

    Without `is_causal`, a transformer reads its mask to find out. Where that read is traced, its first use fails.
    """
    if place is None or place.package != "torch":
        return None
    is_use = place.function == "multi_head_attention_forward" and "if is_causal" in (place.text or "")
    return "causal_probe" if is_use or place.function == "_detect_is_causal_mask" else None


def settings_in(texts: Iterable[str]) -> dict[str, bool]:
    """The switches that torch suggests, by their full names."""
    return {name: value == "True" for text in texts for name, value in _SETTING.findall(text)}


def unknown_outputs_in(text: str) -> list[str]:
    """The classes that an export found among its results, and cannot take apart."""
    return re.findall(r"Found <class '(?:[^']*\.)?(\w+)'> in output", text)


def parts_in(traceback: str) -> set[CompilerPart]:
    """The parts of the compiler that an error passed through, or whose code it quotes."""
    return {part for part, pattern in _PARTS.items() if re.search(pattern, traceback)}
