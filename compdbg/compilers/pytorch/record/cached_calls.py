"""Rebuilds the calls that filled a cache: each compile remembers the sizes that it was made for."""

import inspect
from collections.abc import Mapping, Sequence
from types import FunctionType, MethodType
from typing import Any

import torch

from compdbg.compilers.pytorch.facts.variables import Leaf, leaves_of
from compdbg.compilers.pytorch.internals.leaves import attributes
from compdbg.compilers.pytorch.internals.options import compile_options
from compdbg.compilers.pytorch.record.calls.bindings import LiveVisit
from compdbg.compilers.pytorch.record.calls.call_log import KeptCall
from compdbg.compilers.pytorch.record.calls.entries import entry_of, target_of
from compdbg.compilers.pytorch.record.calls.live_cache import LiveCache, resumed_codes
from compdbg.compilers.pytorch.record.calls.observer import LiveCall
from compdbg.compilers.pytorch.record.compiles.compile_log import CompileLog
from compdbg.shapes import Scalar


def describe_compiled(compiled: Any) -> LiveCall | None:
    """A call without arguments of whatever `torch.compile` returned or was applied to; None for anything else."""
    candidates = [compiled]
    if issubclass(type(compiled), torch.nn.Module):
        own = attributes(compiled)
        candidates = [own.get("_forward"), own.get("_compiled_call_impl"), own.get("forward"), type(compiled).forward]
    for each in candidates:
        function = each.__func__ if type(each) is MethodType else each
        if type(function) is FunctionType and function.__code__.co_name == "compile_wrapper":
            names_in_reach = inspect.getclosurevars(function).nonlocals
            inner = names_in_reach["fn"]
            target = target_of(inner)
            ambient: dict[str, Scalar] = {"training": target.training} if isinstance(target, torch.nn.Module) else {}
            return LiveCall(None, names_in_reach["self"], target, entry_of(inner), (), {}, [], ambient)
    return None


def rebuild_calls(call: LiveCall, cache: LiveCache) -> list[KeptCall]:
    """One call for each compile of the first frame, oldest first. What no guard fixed is taken from `call`."""
    frame = cache.frame(call.entry.code, call.entry)
    cached = cache.adopt(frame)
    pending, seen = list(cached), {frame}
    while pending:
        for code in resumed_codes(pending.pop()):
            if (resumed := cache.frame(code)) not in seen:
                seen.add(resumed)
                pending += cache.adopt(resumed)
    for log in cached:
        log.options = log.options or compile_options(call.context)
    return [
        KeptCall(
            number=number,
            function=call.entry.name,
            entry=call.entry,
            leaves=_leaves(log, call.leaves),
            ambient=_ambient(log, call.ambient),
            steps=[LiveVisit(frame, log, direct=True)],
            outcome="compile",
            rebuilt=True,
            compiles=[log],
        )
        for number, log in enumerate((log for log in frame.compiles if log in cached), 1)
    ]


def _ambient(log: CompileLog, now: Mapping[str, Scalar]) -> dict[str, Scalar]:
    modes = {value for name, value in log.state.items() if name.endswith(".training")}
    training = {"training": modes.pop()} if len(modes) == 1 and "training" in now else {}
    return {**now, **training, "grad_enabled": log.example.get("grad_enabled", True)}


def _leaves(log: CompileLog, latest: Sequence[Leaf]) -> list[Leaf]:
    found = leaves_of(log.example, [read.guard for read in log.guards])
    order = {
        name: index for index, name in enumerate([*(leaf.name for leaf in latest), *log.frame.naming.arguments][::-1])
    }
    leaves = {leaf.name: leaf for leaf in latest} | found
    return sorted(leaves.values(), key=lambda leaf: -order.get(leaf.name, -1))
