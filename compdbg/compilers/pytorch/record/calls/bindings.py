"""Ties the inputs of each frame that a call runs to the sizes of the call.

A tensor is tied by identity, to an argument or to an output of an earlier graph, whose symbolic shape carries the
sizes on. A number is tied by name to what the frame before held at its graph break. Each tie is checked against the
value that really arrived, and what cannot be tied is only `observed`.
"""

import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from compdbg.compilers.pytorch.facts.claims import Question
from compdbg.compilers.pytorch.facts.variables import Leaf, values_of
from compdbg.compilers.pytorch.internals.scopes import Roots, Scope
from compdbg.compilers.pytorch.record.compiles.compile_log import CompileLog, FrameLog
from compdbg.shapes import Expr, Scalar, literal, names, substitute, unknown, value_or_none, variables

_UNSIZED = (".dim()", ".dtype", ".device", ".requires_grad", "._marks", "._id", "._is_view")


@dataclass(eq=False)
class LiveVisit:
    """One frame of a call."""

    frame: FrameLog
    log: CompileLog | None
    direct: bool = False
    bindings: dict[str, Expr] = field(default_factory=dict)
    observed: dict[str, Scalar] = field(default_factory=dict)
    answers: dict[Question, str | None] = field(default_factory=dict)
    """What the frame's guards would have found, where they may differ. None if we looked and could not tell."""
    roots: Roots | None = None
    watched: bool = False
    """What ran between the frames of its call was seen, so that the next three fields are known."""
    fed_by: str | None = None
    followed_by: str | None = None
    among_eager: bool = False
    """Its call also ran a frame that no compile served."""


class Linker:
    def __init__(self, leaves: Sequence[Leaf], ambient: Mapping[str, Scalar], function: Any) -> None:
        self._function = function
        self._plain = [leaf.name for leaf in leaves if leaf.kind != "tensor"]
        self._latest: LiveVisit | None = None
        self._values = values_of(leaves) | dict(ambient)
        self._arguments = {leaf.identity: leaf.name for leaf in reversed(leaves) if leaf.identity is not None}
        self._outputs: dict[int, tuple[weakref.ref[Any], dict[str, Expr]]] = {}

    def link(self, step: LiveVisit, parent: LiveVisit | None, scope: Scope) -> None:
        """`parent` is the compiled frame that called this one."""
        step.answers, step.roots = step.frame.answers(step.log, scope), Roots(scope, step.frame.naming, self._function)
        known = self._values
        if not step.direct:
            leaves = step.frame.leaves(scope.locals)
            known = values_of(leaves)
            for leaf in leaves:
                self._link_leaf(step, parent, leaf, known)
            step.bindings["grad_enabled"] = torch.is_grad_enabled() if parent else "grad_enabled"
        served = step.log.state if step.log else {}
        for name, value in step.frame.other_values(known, scope).items():
            if not (step.direct or step.frame.naming.is_state(name)):
                step.observed[name] = value
            elif name not in served or served[name] != value:
                step.bindings[name] = literal(value)
        self._latest = step

    def take_outputs(self, step: LiveVisit, results: Sequence[Any]) -> None:
        for result, layout in zip(results, step.log.outputs if step.log else (), strict=False):
            if layout and isinstance(result, torch.Tensor):
                tied = {suffix: self._in_calls_terms(step, expr) for suffix, expr in layout.items()}
                self._outputs[id(result)] = (weakref.ref(result), tied)

    def _link_leaf(self, step: LiveVisit, parent: LiveVisit | None, leaf: Leaf, values: Mapping[str, Scalar]) -> None:
        own = [name for name in values_of([leaf]) if name in values]
        output = self._outputs.get(leaf.identity) if leaf.kind == "tensor" else None
        for name in own:
            suffix, value = name[len(leaf.name) :], values[name]
            candidates: list[Expr] = []
            if leaf.identity in self._arguments and suffix != "._id":
                candidates.append(self._arguments[leaf.identity] + suffix)
            if output is not None and output[0]() is not None and suffix in output[1]:
                candidates.append(output[1][suffix])
            if leaf.kind != "tensor":
                candidates += self._plain_candidates(step, parent, leaf)
            if suffix in _UNSIZED or (leaf.kind in ("bool", "str", "none") and not candidates):
                candidates += self._as_recorded(step, parent, leaf, suffix, value)
            tie = next((each for each in candidates if self._gives(each, value)), None)
            if tie is None:
                step.observed[name] = value
            else:
                step.bindings[name] = tie

    def _as_recorded(
        self, step: LiveVisit, parent: LiveVisit | None, leaf: Leaf, suffix: str, value: Scalar
    ) -> list[Expr]:
        """The value itself, where no size can have led to it, for as long as no input that it may be has changed."""
        returned = step.frame.resumes and leaf.name.startswith("___stack")
        eager = returned and self._latest is parent
        if leaf.kind == "tensor":
            named = eager and suffix in (".dtype", ".device", ".requires_grad")
            inputs = [name for name in self._values if name.endswith(suffix)] if named else []
        elif eager or (returned and leaf.kind == "bool" and "." not in leaf.name):
            # No guard says what eager code returns, and a graph can return a comparison of sizes.
            return []
        else:
            inputs = [name for name in self._plain if self._gives(name, value)]
        same = [("eq", name, literal(self._values[name])) for name in inputs]
        return [("if", ("and", *same), literal(value), unknown(leaf.name)) if same else literal(value)]

    def _plain_candidates(self, step: LiveVisit, parent: LiveVisit | None, leaf: Leaf) -> list[Expr]:
        if parent is None or parent.log is None:
            return [leaf.name] if parent is None else []
        if parent.log.skipped:
            written = any(type(each) is type(leaf.value) and each == leaf.value for each in parent.frame.code.co_consts)
            return [literal(leaf.value)] if written else []
        exits = parent.log.exits
        if step.frame.resumes:
            # A container that the frame passed on untouched is known only as a whole.
            held = next((name for name in exits.locals if names.is_under(leaf.name, name)), None)
            if held is None or (held != leaf.name and not isinstance(exits.locals[held], str)):
                return []
            expr = exits.locals[held] if held == leaf.name else f"{exits.locals[held]}{leaf.name[len(held) :]}"
            return [self._in_calls_terms(parent, expr)]
        given = {self._in_calls_terms(parent, expr) for expr in exits.arguments}
        fitting = [expr for expr in given if self._gives(expr, leaf.value)]
        return fitting if len(fitting) == 1 else []

    def _gives(self, expr: Expr, value: Scalar) -> bool:
        result = value_or_none(expr, self._values)
        return type(result) is type(value) and result == value

    def _in_calls_terms(self, step: LiveVisit, expr: Expr) -> Expr:
        state = step.log.state if step.log else {}

        def tie(name: str) -> Expr:
            if name in step.bindings:
                return step.bindings[name]
            if step.direct and name in self._values:
                return name
            return literal(state[name]) if name in state else unknown(name)

        return substitute(expr, {name: tie(name) for name in variables(expr)})
