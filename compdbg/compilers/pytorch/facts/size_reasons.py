"""Says why each size of a compile is symbolic or static, in the order in which Dynamo decides that."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from compdbg.compilers.pytorch.facts.forms import mark_bit
from compdbg.compilers.pytorch.facts.variables import marks_in
from compdbg.model import Compile, Symbol
from compdbg.model.kinds import StaticReason, SymbolReason
from compdbg.shapes import Scalar, names, variables

_LISTS = tuple(f"torch.compiler.config.{each}" for each in ("dynamic_sources", "unbacked_sources", "dynamic_values"))
_AUTOMATIC = "torch._dynamo.config.automatic_dynamic_shapes"


def with_size_reasons(compile: Compile, earlier: Sequence[Mapping[str, Scalar]], dynamic: bool | None) -> Compile:
    """`earlier` has the values of the frame's earlier compiles. `dynamic` says whether sizes were symbolic by default,
    and is None if the source does not tell the options."""
    sizes = _Sizes(compile, earlier, dynamic)
    pinned = (name for each in compile.guards if each.cause == "static" for name in variables(each.expr or 0))
    return replace(
        compile,
        symbols=tuple(replace(each, reason=each.reason or sizes.why_symbolic(each)) for each in compile.symbols),
        static={name: why for name in pinned if name in compile.example and (why := sizes.why_static(name))},
    )


class _Sizes:
    def __init__(self, compile: Compile, earlier: Sequence[Mapping[str, Scalar]], dynamic: bool | None) -> None:
        self._compile, self._earlier, self._dynamic = compile, earlier, dynamic
        self._values = marks_in(compile.guards) | compile.values
        self._parameters = {each.reads[0] for each in compile.guards if each.type == "Parameter" and each.reads}

    def why_symbolic(self, symbol: Symbol) -> SymbolReason | None:
        sources = symbol.sources
        ranks = [f"{parts[0]}.dim()" for parts in map(names.split, sources) if parts]
        if any(self._is_marked(each, "unbacked", "strict_unbacked") for each in sources):
            return "unbacked"
        if any(self._is_marked(each, "dynamic", "weak_dynamic") for each in sources):
            return "marked"
        if not sources or self._dynamic:
            return "dynamic" if sources else None
        if any(map(self._changed, ranks)):
            return "rank"
        if any(map(self._changed, sources)):
            return "automatic"
        if any(each in self._compile.options for each in _LISTS):
            return "listed"
        if self._compile.disk_caches.get("trace") == "hit":
            return "profile"
        if self._compile.parent:
            return "inherited"
        # A compile that was found in the cache, or in a part of a log, lacks the values that came before it.
        return "automatic" if self._dynamic is False and self._compile.reasons else None

    def why_static(self, name: str) -> StaticReason | None:
        parts, options = names.split(name), self._compile.options
        if parts and parts[0] in self._parameters:
            return "parameter"
        if self._is_marked(name, "static"):
            return "marked"
        if options.get("dynamic") == "False" or (options.get(_AUTOMATIC) == "False" and not self._dynamic):
            return "option"
        if parts and self._values[name] in (0, 1):
            return "zero_one"
        return "unchanged" if self._dynamic is False and not self._changed(name) else None

    def _changed(self, name: str) -> bool:
        return name in self._values and any(
            each.get(name, self._values[name]) != self._values[name] for each in self._earlier
        )

    def _is_marked(self, name: str, *kinds: str) -> bool:
        parts = names.split(name)
        marks = self._values.get(f"{parts[0]}._marks") if parts and parts[1] == "size" else None
        return bool(parts and isinstance(marks, int) and marks & sum(mark_bit(kind, parts[2]) for kind in kinds))
