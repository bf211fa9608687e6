"""Says what Inductor made of each node."""

from collections.abc import Sequence
from typing import Any

from compdbg.model import Lowering

_KINDS = (
    ("fallback", ("FallbackKernel", "MultiOutput")),
    ("extern", ("ExternKernel",)),
    ("template", ("TemplateBuffer",)),
    ("view", ("BaseView",)),
    ("reduction", ("Reduction", "Scan", "Sort")),
    ("pointwise", ("Pointwise", "Loops")),
    ("constant", ("ConstantBuffer", "BaseConstant")),
    ("input", ("InputBuffer",)),
    ("concat", ("ConcatKernel",)),
    ("scalar", ("Basic", "int", "float")),
)
LIBRARY_KINDS = ("fallback", "extern", "template")
_WRAPPERS = ("MutableBox", "ComputedBuffer")


def describe_lowering(result: Any, operations: Sequence[Any]) -> Lowering | None:
    """`result` is what a lowering returned, and `operations` are those that it added to Inductor's graph."""
    inner = _innermost(result[0] if isinstance(result, tuple | list) and result else result)
    made = [_innermost(operation) for operation in operations]
    # A library call that is returned as a view of its buffer is still a library call.
    kinds = [kind for kind in map(kind_of, made) if kind in LIBRARY_KINDS]
    kind = kinds[-1] if kinds else kind_of(inner)
    return None if kind is None else Lowering(kind, text=type(made[-1] if kinds else inner).__name__)


def classes_of(value: Any) -> set[str]:
    return {base.__name__ for base in type(value).__mro__}


def _innermost(value: Any) -> Any:
    while classes_of(value).intersection(_WRAPPERS):
        value = value.data
    return value


def kind_of(value: Any) -> str | None:
    classes = classes_of(value)
    return next((kind for kind, markers in _KINDS if classes.intersection(markers)), None)
