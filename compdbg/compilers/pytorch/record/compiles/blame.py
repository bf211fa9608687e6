"""Finds the node, the op and the user's line that torch is working on, from the locals of its frames."""

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch

from compdbg.compilers.pytorch.facts import stacks
from compdbg.compilers.pytorch.facts.blame.code_errors import is_named_by
from compdbg.compilers.pytorch.facts.sources import Sources
from compdbg.compilers.pytorch.internals import dispatcher
from compdbg.compilers.pytorch.internals.leaves import attributes
from compdbg.compilers.pytorch.record.compiles.graphs import op_name
from compdbg.model import Source

_MAX_NEIGHBOURS = 16
_SUBJECTS = ("n", "node", "snode", "match", "m", "self")


@dataclass(frozen=True)
class Blame:
    source: Source | None = None
    op: str | None = None
    node: str | None = None
    related: tuple[Source, ...] = ()
    """The lines of other nodes that were fused with it."""
    likely: bool = False


def blame_node(frames: Sequence[FrameType], sources: Sources, generating: bool) -> Blame:
    """The innermost node that a frame holds. One with no line, as within a pattern, gives way to an outer one."""
    nameless = Blame()
    for frame in reversed(frames):
        for nodes in _subjects(frame, generating):
            lines = [
                (node, sources.in_trace(node.meta.get("stack_trace"))) for node in nodes if node.op != "placeholder"
            ]
            placed = [(node, line) for node, line in lines if line is not None]
            if placed:
                # Within a fused loop, the step that was being generated may tell which of its ops it is.
                node, line = next((p for p in placed if is_named_by(op_name(p[0]), [nameless.op or ""])), placed[0])
                others = tuple(dict.fromkeys(other for _, other in placed if other != line))
                return Blame(line, op_name(node), node.name, others)
            if lines and nameless.node is None and lines[0][0].op != "output":
                nameless = _blame_neighbours(lines[0][0], sources)
    return nameless


def _blame_neighbours(node: Any, sources: Sources) -> Blame:
    """A pass made this node, and gave it no line. The likeliest is that of the last value that the new nodes take."""
    made, pending, taken = {node}, [node], {}
    while pending and len(made) < _MAX_NEIGHBOURS:
        current = pending.pop()
        for other in (*current.all_input_nodes, *current.users):
            line = sources.in_trace(other.meta.get("stack_trace"))
            if line is not None and other in current.all_input_nodes:
                taken[other] = line
            elif line is None and other.op == "call_function" and other not in made:
                made.add(other)
                pending.append(other)
    lines = list(dict.fromkeys(taken[each] for each in sorted(taken, reverse=True)))
    return Blame(lines[0] if lines else None, op_name(node), node.name, tuple(lines[1:3]), likely=bool(lines))


def _subjects(frame: FrameType, generating: bool) -> Iterator[list[Any]]:
    """For each thing that a frame works on, its FX nodes, the main one first."""
    path = stacks.in_torch(frame.f_code.co_filename) or ""
    if not path.startswith(("_inductor/", "fx/interpreter", "_functorch/partitioners", "_dynamo/utils", "fx/passes/")):
        return
    names = frame.f_locals
    for name in _SUBJECTS:
        value = names.get(name)
        kind = type(value)
        if kind is torch.fx.Node:
            yield [value]
        elif kind.__module__ == "torch._inductor.pattern_matcher" and kind.__name__ == "Match":
            yield list(reversed(attributes(value).get("nodes", ())))
        elif kind.__module__.startswith("torch._inductor") and generating:
            yield origins_of(attributes(value).get("node", value))


def origins_of(operation: Any) -> list[Any]:
    """The FX nodes behind one of Inductor's operations, the one that it computes first."""
    own = attributes(operation)
    inner = attributes(own.get("data"))
    main = own.get("origin_node") or inner.get("origin_node")
    rest = [node for node in (*own.get("origins", ()), *inner.get("origins", ())) if type(node) is torch.fx.Node]
    return list(dict.fromkeys([*([main] if main is not None else []), *sorted(rest, reverse=True)]))


def running_derivative() -> tuple[str, str] | None:
    """The name of the derivative that autograd is tracing now, and the stack of its forward op."""
    node = dispatcher.running_autograd_node()
    return None if node is None else (node.name(), "".join(node.metadata.get("traceback_", ())))


@functools.cache
def _aten_names() -> dict[str, str]:
    """By their spelling in a derivative's name, which drops underscores. A public name wins over a private one."""
    names = dispatcher.aten_names()
    return {name.replace("_", ""): name for name in sorted(names, key=lambda name: (-len(name), name))}


def blame_derivative(name: str, stack: str, sources: Sources) -> Blame:
    """Blames the forward op of a derivative such as `CumsumBackward0`."""
    words = _aten_names().get(re.sub(r"Backward\d*$", "", name).lower())
    packet = getattr(torch.ops.aten, words, None) if words else None
    if packet is not None and "default" in packet.overloads() and name.endswith("Backward0"):
        packet = packet.default
    return Blame(sources.in_trace(stack), None if packet is None else str(packet))
