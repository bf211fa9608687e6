"""Tells what the names in a running function stand for, without running any of the user's code."""

import builtins
import collections
import dis
import functools
import inspect
import itertools
import logging
import warnings
from collections.abc import Mapping
from types import BuiltinFunctionType, CodeType, FunctionType
from typing import Any

import torch
from torch import nn

from compdbg.compilers.pytorch.judge.trials.eager_run import LOSSES, Held
from compdbg.compilers.pytorch.runner.copy.saved_call import weights_in

_LEVELS = ("debug", "info", "warning", "warn", "error", "critical", "exception", "log", "warning_once", "info_once")
"""`transformers` adds the last two to `logging.Logger`."""
_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.LayerNorm, nn.GroupNorm, nn.RMSNorm, nn.Softmax)
_ACTIVATIONS = (nn.ReLU, nn.LeakyReLU, nn.GELU, nn.SiLU, nn.Tanh, nn.Sigmoid)
_FUNCTIONS = (FunctionType, BuiltinFunctionType, type, type(functools.cache(int)))
_CONTAINERS = (list, dict, collections.deque, tuple)
"""Nothing is stored into the last."""
_MAX_ITEMS = 64
_MISSING = object()


@functools.cache
def paths_by_line(code: CodeType) -> dict[int, set[str]]:
    """The names that each line reads, with their attributes. A line that branches gets those of all lines."""
    starts, line, path = dict(dis.findlinestarts(code)), code.co_firstlineno, ""
    paths: dict[int, set[str]] = {}
    branching = []
    for step in (step for step in dis.get_instructions(code) if step.offset in starts or step.opname != "EXTENDED_ARG"):
        line = starts.get(step.offset) or line
        if any(load in step.opname for load in ("LOAD_FAST", "LOAD_GLOBAL", "LOAD_DEREF", "LOAD_NAME")):
            *others, path = step.argval if isinstance(step.argval, tuple) else [step.argval]
            paths.setdefault(line, set()).update([*others, path])
        elif path and step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            path = f"{path}.{step.argval}"
            paths.setdefault(line, set()).add(path)
        elif step.opname != "EXTENDED_ARG":
            path = ""
        if "JUMP" in step.opname and "_IF_" in step.opname:
            branching.append(line)
    return paths | dict.fromkeys(branching, set().union(*paths.values()))


def value_of(path: str, scope: Mapping[str, Any]) -> Any:
    root, *attributes = path.split(".")
    value = scope.get(root, _MISSING)
    for name in attributes:
        owner, value = value, inspect.getattr_static(value, name, _MISSING)
        if value is _MISSING and issubclass(type(owner), nn.Module):
            stores = (vars(owner).get(store, {}) for store in ("_parameters", "_buffers", "_modules"))
            value = next((store[name] for store in stores if name in store), _MISSING)
        if inspect.isdatadescriptor(value) or type(value) is functools.cached_property:
            value = _MISSING
    return value


def is_module(value: Any) -> bool:
    return issubclass(type(value), nn.Module) and "_parameters" in vars(value)


def is_plain(value: Any) -> bool:
    """Whether it is a dense tensor whose ops are torch's own."""
    return type(value) in (torch.Tensor, nn.Parameter) and value.layout is torch.strided and not value.is_nested


def held(value: Any) -> Held:
    kind = type(value)
    if is_plain(value):
        needs_grad, dtype = value.requires_grad and torch.is_grad_enabled(), str(value.dtype).removeprefix("torch.")
        has_history = needs_grad and not value.is_leaf
        return Held("tensor", dtype, value.dim() == 0, not value.is_contiguous(), needs_grad, has_history)
    if kind in (bool, int, float, str, type(None), torch.dtype, torch.device):
        return Held("value", kind.__name__)
    if is_module(value):
        needs_grad = torch.is_grad_enabled() and any(weight.requires_grad for weight in weights_in([value]))
        module = Held("other", needs_grad=needs_grad)
        if _only_computes(value):
            return module._replace(kind="layer")
        if kind in (getattr(nn, name) for name in LOSSES.values()) and _is_stock(value):
            return Held("op", "losses" if vars(value)["reduction"] == "none" else "loss")
        forward = inspect.getattr_static(value, "forward", None)
        is_torchs = type(forward) is FunctionType and forward.__module__.startswith("torch.nn.")
        return module._replace(name=forward.__qualname__ if forward and is_torchs else "")
    if issubclass(kind, type) and issubclass(value, torch.autograd.Function) and not _asks_identity(value.forward):
        return Held("autograd")
    if kind in _FUNCTIONS and value in _functions():
        return _functions()[value]
    return Held("unknown" if value is _MISSING else "other", containers=_containers_in(value))


def _containers_in(value: Any) -> frozenset[int]:
    """It reads them through the builtin types, so that no code of a subclass runs."""
    base: Any = next((each for each in _CONTAINERS if issubclass(type(value), each)), None)
    if base is None:
        return frozenset()
    items = itertools.islice(dict.values(value) if base is dict else base.__iter__(value), _MAX_ITEMS)
    return frozenset(id(each) for each in (value, *items) if issubclass(type(each), _CONTAINERS[:-1]))


@functools.cache
def _functions() -> dict[Any, Held]:
    def of(owner: Any) -> list[tuple[str, Any]]:
        return [item for item in vars(owner).items() if type(item[1]) in _FUNCTIONS]

    # The builtins go last, since torch has other names for some of them, such as `DType` for `int`.
    known = {function: Held("op", name) for name, function in [*of(torch), *of(nn.functional)]}
    known |= {function: Held("builtin", name) for name, function in of(builtins)}
    for prefix, owner in (("logging", logging), ("logging.Logger", logging.Logger), ("adapter", logging.LoggerAdapter)):
        known |= {function: Held("logging", f"{prefix}.{name}") for name, function in of(owner) if name in _LEVELS}
    return known | {print: Held("logging", "print"), warnings.warn: Held("logging", "warnings.warn")}


def _is_stock(module: Any) -> bool:
    return not (module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))


def _only_computes(module: Any) -> bool:
    if not _is_stock(module):
        return False
    if type(module) is nn.Sequential:
        return len(module) > 0 and all(map(_only_computes, module))
    return type(module) in (*_LAYERS, *_ACTIVATIONS) and not vars(module).get("inplace")


def _asks_identity(function: Any) -> bool:
    """Whether it has an `is` with anything but a constant."""
    if type(function) is not FunctionType:
        return True
    names = (step.opname for step in dis.get_instructions(function))
    return any(name == "IS_OP" and before != "LOAD_CONST" for before, name in itertools.pairwise(names))
