"""Reads the guards of a compile: from its cache entry, or, if it failed before it had one, from what it had reached."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from compdbg.compilers.pytorch.graphs import Copier
from compdbg.compilers.pytorch.guard_matching import place_in_comment, with_origin
from compdbg.compilers.pytorch.guard_text import RawGuard, ReadGuard, read_guard
from compdbg.compilers.pytorch.naming import Naming
from compdbg.model import Graph, Guard, Symbol
from compdbg.shapes import Expr, Scalar, literal, names, show, value_or_none, variables


def raw_guards(manager: Any, naming: Naming) -> list[RawGuard]:
    """The leaves of a guard manager, in the order in which they run. Tells `naming` of the modules that it meets."""
    found = dict.fromkeys(_leaves(manager.root, naming))
    for guard in manager.root.get_epilogue_lambda_guards():
        parts = tuple(guard.verbose_code_parts())
        aliasing = len(parts) == 1 and " is " in parts[0].partition("  # ")[0]
        found[RawGuard("OBJECT_ALIASING" if aliasing else "SHAPE", "L", parts)] = None
    naming.tensors.update(naming.of_text(raw.source) for raw in found if raw.check == "TENSOR_MATCH")
    return sorted(found, key=lambda raw: raw.check == "NATIVE_SHAPE")


def _leaves(manager: Any, naming: Naming) -> Iterator[RawGuard]:
    source = manager.get_source()
    kind = manager.get_type_of_guarded_value() if hasattr(manager, "get_type_of_guarded_value") else None
    if isinstance(kind, type) and issubclass(kind, torch.nn.Module | torch.optim.Optimizer):
        naming.state_roots.add(naming.of_text(source) or source)
    for guard in manager.get_leaf_guards():
        check, parts = type(guard).__name__, tuple(guard.verbose_code_parts())
        # A guard on several values hangs under each of them.
        shared = check in ("NO_TENSOR_ALIASING", "OBJECT_ALIASING", "SYMBOLIC_SHAPE_GUARD", "STORAGE_OVERLAPPING")
        yield RawGuard("NATIVE_SHAPE" if check == "SYMBOLIC_SHAPE_GUARD" else check, "L" if shared else source, parts)
    pairs = manager.get_key_value_managers().values() if hasattr(manager, "get_key_value_managers") else ()
    for child in (*(each for pair in pairs for each in pair if each is not None), *manager.get_child_managers()):
        yield from _leaves(child, naming)


def read_guards(
    raws: Sequence[RawGuard],
    copier: Copier,
    files: Sequence[str],
    decisions: Sequence[Guard],
    example: Mapping[str, Scalar],
) -> list[ReadGuard]:
    """`files` are those that Dynamo traced, and `decisions` the shape guards as they were added."""
    guards: dict[tuple[str, object], ReadGuard] = {}
    for read in (read for raw in raws for read in read_guard(raw, copier.naming)):
        guard = read.guard
        # The line in the comment on any other shape guard is merely where the value was first used.
        of_a_size = any(map(names.split, variables(guard.expr or 0)))
        if guard.cause in (None, "decision") or (guard.cause == "static" and not of_a_size):
            guard = replace(guard, source=copier.sources.at(place_in_comment(read.comment, files)))
        if guard.cause == "decision" or (guard.cause == "layout" and any(d.expr == guard.expr for d in decisions)):
            guard = with_origin(replace(guard, stage="trace" if guard.source else None), decisions, example)
        guards.setdefault((guard.text, read.claims), replace(read, guard=guard, comment=""))
    return list(guards.values())


def pinned_values(guards: Sequence[Guard], known: Mapping[str, Scalar]) -> dict[str, Scalar]:
    """What is known, and what the guards' equalities add to it: the values that the compile was made for."""
    values = dict(known)
    equalities = [guard.expr for guard in guards if isinstance(guard.expr, tuple) and guard.expr[0] == "eq"]
    while True:
        count = len(values)
        for _, left, right in equalities:
            if isinstance(left, str) and left not in values and (value := value_or_none(right, values)) is not None:
                values[left] = value
        if len(values) == count:
            return values


def guards_reached(
    example: Mapping[str, Scalar], symbols: Sequence[Symbol], graph: Graph | None, decisions: Sequence[Guard]
) -> list[ReadGuard]:
    """The conditions under which a compile that failed would go the same way again."""
    symbolic = {source: symbol for symbol in symbols for source in symbol.sources}
    strides: dict[str, Expr] = {
        names.stride(node.op, dim): stride
        for node in (graph.nodes if graph else ())
        if node.kind == "input" and node.values
        for dim, stride in enumerate(node.values[0].stride or ())
    }
    guards = []

    def add(expr: Expr, kind: str, cause: str | None) -> None:
        guards.append(Guard(show(expr), kind, expr, "trace", cause=cause))

    for name, value in example.items():
        part = (names.split(name) or (name, "", 0))[1]
        if "._base." in name or name.endswith(("._id", "._is_view", "._marks", ".storage_offset()")):
            continue
        if name in symbolic and name != symbolic[name].sources[0]:
            add(("eq", name, symbolic[name].sources[0]), "shape", "duck")
        elif name in symbolic:
            if part:
                add(("le", 2, name), "shape", "zero_one")
        elif part == "stride":
            if name in strides:
                add(("eq", name, strides[name]), "shape", "layout")
        elif type(value) in (int, float) and not name.endswith(".dim()"):
            add(("eq", name, literal(value)), "shape", "static")
        else:
            add(("eq", name, literal(value)), "global" if name == "grad_enabled" else "tensor", None)
    return [ReadGuard(guard) for guard in {guard.text: guard for guard in (*guards, *decisions)}.values()]
