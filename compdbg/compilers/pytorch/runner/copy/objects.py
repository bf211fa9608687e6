"""Takes an object apart for a pickle without running a method of the user's.

`pickle` asks an object to describe itself, and `__getstate__` or `__reduce__` can then do anything. So only the objects
of Python, torch and NumPy are asked. Any other is read as it lies: its class, its attributes and its built-in base.
"""

import array
import collections
import enum
import functools
import io
import pickle
import sys
import types
import weakref
from collections.abc import Mapping
from typing import Any

import cloudpickle
import torch

from compdbg.compilers.pytorch.internals.dynamo import reduced_graph_module
from compdbg.compilers.pytorch.runner.copy import loading, rebuilding
from compdbg.compilers.pytorch.runner.copy.contents import Contents, Reduced, Use

_ASKED = frozenset({*sys.stdlib_module_names, "torch", "numpy"})
_HOOKS = ("__reduce_ex__", "__reduce__", "__getstate__", "__getnewargs__", "__getnewargs_ex__")
_BUILT_IN = 1 << 8
"""The flag of a type that cannot be changed, as those written in C."""
_SCALARS: dict[type, Any] = {
    int: int.__int__,
    float: float.__float__,
    str: str.__str__,
    bytes: lambda value: bytes(memoryview(value)),
}
_TABLES = ("_parameters", "_buffers", "_modules")
_HOLDERS = (torch.nn.Module, torch.optim.Optimizer)
_JIT_OPTIONS = (
    *("version", "do_not_specialize", "do_not_specialize_on_alignment"),
    *("debug", "noinline", "_repr", "launch_metadata"),
)
"""The attributes that hold the arguments of a `JITFunction`, in their order."""


def reduced(value: Any, contents: Contents) -> Any:
    """A lock or an open file seldom matters to a compile. If it does, the worker fails to reproduce it."""
    kind = type(value)
    try:
        found = None if issubclass(kind, io.IOBase | memoryview) else _reduced(value, contents)
    except Exception:
        found = None
    return found or (loading.Missing, (kind.__name__,))


def _reduced(value: Any, contents: Contents) -> Any:
    kind, use = type(value), contents.use_of(value)
    if kind is torch.device or (_package(kind) == "numpy" and issubclass(kind, sys.modules["numpy"].dtype)):
        return value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
    if _package(kind) == "numpy" and issubclass(kind, sys.modules["numpy"].generic):
        return rebuilding.attempt, (kind.__name__, kind, (contents.of(value.item(), use),))
    if issubclass(kind, enum.Enum) and (name := own_attributes(value).get("_name_")) in vars(kind)["_member_map_"]:
        return getattr, (kind, name)
    if _package(kind) == "triton" and (made := _triton_function(value, contents)):
        return made
    if kind is weakref.ref:
        return rebuilding.attempt, ("weak reference", kind, (contents.of(value(), use),))
    if kind is array.array:
        return rebuilding.attempt, ("array", kind, (value.typecode, contents.sequence(value, len(value), use)))
    if kind in (collections.OrderedDict, collections.defaultdict) or not _is_asked(kind):
        return _as_it_lies(value, contents)
    reducer = cloudpickle.Pickler.dispatch_table.get(kind)
    reducer = reduced_graph_module if issubclass(kind, torch.fx.GraphModule) else reducer
    return _as_described(value, reducer(value) if reducer else value.__reduce_ex__(pickle.HIGHEST_PROTOCOL), contents)


def _triton_function(value: Any, contents: Contents) -> Any:
    """What `triton.jit` made holds a whole module's globals, and handles to built kernels, so it is made again."""
    bases, own = {each.__name__ for each in type(value).__mro__}, own_attributes(value)
    if bases.isdisjoint(("JITFunction", "JITCallable")):
        return None
    options = [contents.of(own[name], Use("setting", name)) for name in _JIT_OPTIONS if "JITFunction" in bases]
    return rebuilding.attempt, ("Triton kernel", type(value), (contents.of(own["fn"], Use()), *options))


def _package(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def _is_asked(kind: type) -> bool:
    if _package(kind) not in _ASKED:
        return False
    if issubclass(kind, _HOLDERS):
        return issubclass(kind, torch.fx.GraphModule | torch.jit.ScriptModule)
    described = any(hook in vars(each) for each in kind.__mro__[:-1] for hook in _HOOKS)
    return described or kind in cloudpickle.Pickler.dispatch_table or bool(kind.__flags__ & _BUILT_IN)


def _as_described(value: Any, description: Any, contents: Contents) -> Any:
    if isinstance(description, str):
        return description
    padded: list[Any] = [*description, None, None, None]
    make, arguments, state, items, pairs = padded[:5]
    use = contents.use_of(value)
    if make is getattr:
        return make, (contents.of(arguments[0], use), arguments[1])
    if issubclass(type(value), torch.fx.GraphModule):
        # Its attributes, and then the imports of its code, which is among those attributes.
        own = _module_attributes(arguments[0], type(value), contents)
        given = (own | {"_code": arguments[0]["_code"]}, *arguments[1:])
    else:
        given = tuple(contents.of(each, use) for each in arguments)
    made = rebuilding.attempt, (type(value).__name__, make, given)
    if state is None and items is None and pairs is None:
        return made
    own = contents.attributes(state, use) if type(state) is dict else contents.of(state, use)
    items = items and contents.sequence(items, len(value), use)
    pairs = pairs and contents.mapping(pairs, len(value), use)
    return *made, (own, items, pairs), None, None, rebuilding.restore


def _as_it_lies(value: Any, contents: Contents) -> Any:
    kind, use = type(value), contents.use_of(value)
    base: Any = next(each for each in kind.__mro__ if each.__flags__ & _BUILT_IN and each.__name__ != "Generic")
    own, arguments, items = own_attributes(value), [], None
    if base in _SCALARS:
        arguments = [contents.of(_SCALARS[base](value), use)]
    elif base is tuple and len(fields := _class_attribute(kind, "_fields") or ()) == tuple.__len__(value):
        arguments = [tuple(contents.attributes(dict(zip(fields, tuple.__iter__(value), strict=True)), use).values())]
    elif base in (tuple, frozenset):
        arguments = [contents.sequence(base.__iter__(value), base.__len__(value), use)]
    elif base in (list, set, collections.deque):
        items = contents.sequence(base.__iter__(value), base.__len__(value), use)
    elif issubclass(base, dict):
        # Only an OrderedDict's own view knows what `move_to_end` did, and it hashes the keys.
        ordered = base is collections.OrderedDict and all(type(key) in _SCALARS for key in dict.keys(value))
        pairs = base.items(value) if ordered and kind is base else dict.items(value)
        items = contents.mapping(pairs, dict.__len__(value), use)
    elif base not in (object, types.SimpleNamespace, types.ModuleType):
        return None
    kept = _module_attributes(own, kind, contents) if issubclass(kind, _HOLDERS) else contents.attributes(own, use)
    state = (base, items, kept) if kept or items is not None else None
    return rebuilding.blank, (kind, base, *arguments), state, None, None, rebuilding.fill


def _module_attributes(own: Mapping[str, Any], kind: type, contents: Contents) -> dict[str, Any]:
    tables = {name: own[name] for name in _TABLES if type(own.get(name)) in (dict, collections.OrderedDict)}
    rest = {name: value for name, value in own.items() if name not in tables and name != "_compiled_call_impl"}
    kept = contents.attributes(rest, Use(), frozenset().union(*map(_settings, kind.__mro__)))
    for name, table in tables.items():
        kept[name] = Reduced(type(table), (contents.attributes(table, Use()),))
    return kept


@functools.lru_cache(maxsize=1024)
def _torchs_settings(kind: type) -> frozenset[str]:
    functions = (each for each in vars(kind).values() if type(each) is types.FunctionType)
    return frozenset(name for each in functions for name in each.__code__.co_names)


def _settings(kind: type) -> frozenset[str]:
    """The attributes that one of torch's layers or optimizers reads. No guard names them where it runs eagerly."""
    is_torchs = _package(kind) == "torch" and kind is not torch.nn.Module
    return _torchs_settings(kind) if is_torchs else frozenset()


def _class_attribute(kind: type, name: str) -> Any:
    return next((vars(each)[name] for each in kind.__mro__ if name in vars(each)), None)


def own_attributes(value: Any) -> dict[str, Any]:
    """Those in its `__dict__` and in the slots of all its classes."""
    kind, own = type(value), {}
    for each in kind.__mro__:
        has_slots = "__slots__" in vars(each) or each is collections.defaultdict
        for name, slot in vars(each).items() if has_slots else ():
            if type(slot) is types.MemberDescriptorType:
                try:
                    own[name] = slot.__get__(value)
                except AttributeError:
                    continue
    builtin = (types.GetSetDescriptorType, types.MemberDescriptorType)
    reader = next((found for each in kind.__mro__ if type(found := vars(each).get("__dict__")) in builtin), None)
    return own | dict(dict.items(reader.__get__(value))) if reader else own
