"""Pickles the user's program so that it compiles in a worker as it did here. `loading.py` reads the result.

cloudpickle alone loses the options of a compiled module, cannot take a compiled function or an op, copies every weight,
and gives functions a copy of their globals, which Dynamo looks for in their module.
"""

from __future__ import annotations

import copyreg
import importlib
import io
import os
import pickle
import re
import sys
import types
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import cloudpickle
import torch
from torch._dynamo import eval_frame, external_utils, trace_rules

from compdbg.bundle.privacy import without_home
from compdbg.compilers.pytorch import stacks
from compdbg.compilers.pytorch.entries import is_inline_wrapper
from compdbg.compilers.pytorch.leaves import attributes, storage_id
from compdbg.compilers.pytorch.probing import loading, modes, samples, state
from compdbg.compilers.pytorch.probing.loading import Loader
from compdbg.compilers.pytorch.probing.local_code import LocalCode
from compdbg.whatif.program import Program

MAX_PICKLE_BYTES = 64 << 20
"""For all that is not a tensor."""
VALUE_BUDGET = 32 << 20
"""For inputs, and again for weights. Within it a tensor keeps up to `WHOLE_BYTES`; past it, `CORNER_BYTES`."""
WHOLE_BYTES = 1 << 20
CORNER_BYTES = 16 << 10

_SECRET = re.compile(r"KEY|TOKEN|SECRET|PASS|CREDENTIAL")


class TooLargeError(Exception):
    pass


class Watch(NamedTuple):
    place: tuple[int, int] | str
    """The holder's chunk and its position there, or the name of a module."""
    holder: weakref.ref[Any]
    baseline: dict[state.Slot, object]
    names: frozenset[str] | None = None


@dataclass
class Chunk:
    """A model or a function, with all that it holds."""

    needs: set[int] = field(default_factory=set)
    watches: list[Watch] = field(default_factory=list)


class Writer:
    """Adds to a program. It refers to the user's objects only weakly."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.code = LocalCode()
        self.private: dict[tuple[str, bool], int] = {}
        self.pickled_bytes = 0
        self.value_bytes = {"call": 0, "state": 0}
        self.secrets = {value for name, value in os.environ.items() if _SECRET.search(name) and len(value) >= 8}
        self._chunks: list[Chunk] = []
        self._places: dict[int, tuple[weakref.ref[Any], tuple[int, int]]] = {}

    def write_call(self, number: int, call: Any, owners: list[Any]) -> None:
        """`owners` are the objects, of whatever kind, that have to be the same in every call."""
        with samples.unobserved():
            pickler = _Pickler(self, "call")
            pickler.needs |= {self.share(each)[0] for each in owners if type(each).__weakrefoffset__}
            pickler.dump(call)
            pickler.dump(list(self._changes(pickler.needs)))
        self._store(f"call/{number}", pickler)

    def place_of(self, value: Any) -> tuple[int, int] | None:
        known = self._places.get(id(value))
        return known[1] if known and known[0]() is value else None

    def share(self, value: Any) -> tuple[int, int]:
        if (place := self.place_of(value)) is not None:
            return place
        pickler = _Pickler(self, "state")
        pickler.dump(value)
        held = [value, *(each for each in pickler.met.values() if each is not value)]
        pickler.dump(held)
        number, chunk = len(self._chunks), Chunk(pickler.needs)
        self._chunks.append(chunk)
        for index, each in enumerate(held):
            if index == 0 or issubclass(type(each), state.SHARED):
                self._places[id(each)] = weakref.ref(each), (number, index)
            if not issubclass(type(each), type):
                chunk.watches.append(Watch((number, index), weakref.ref(each), state.signatures(state.slots_of(each))))
        chunk.watches += [self._watch_globals(name, used) for name, used in pickler.globals.items()]
        self._store(f"state/{number}", pickler)
        return number, 0

    def _watch_globals(self, name: str, used: set[str]) -> Watch:
        """Another chunk or an import may set a global too, so every call says what it is, unless it is a tensor."""
        module = sys.modules[name]
        tensors = ((slot, value) for slot, value in state.slots_of(module) if issubclass(type(value), torch.Tensor))
        return Watch(name, weakref.ref(module), state.signatures(tensors), frozenset(used))

    def _changes(self, needs: set[int]) -> Iterator[tuple[Any, state.Slot, Any]]:
        pending, seen = list(needs), set(needs)
        while pending:
            chunk = self._chunks[pending.pop()]
            pending += chunk.needs - seen
            seen |= chunk.needs
            for watch in chunk.watches:
                holder = watch.holder()
                for slot, value in state.slots_of(holder) if holder is not None else ():
                    if watch.names is None or slot[1] in watch.names:
                        found = state.signature(value)
                        if found is not None and found != watch.baseline.get(slot):
                            yield watch.place, slot, value

    def _store(self, name: str, pickler: _Pickler) -> None:
        self.pickled_bytes += pickler.file.tell()
        self.program.add(name, pickler.file.getvalue(), bytes(pickler.values))
        self.program.describe(self.code.modules, self.code.texts, self.private)


class _Capped(io.BytesIO):
    room = 0

    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > self.room:
            raise TooLargeError(f"the program holds more than {MAX_PICKLE_BYTES >> 20} MiB besides its tensors")
        return super().write(data)


class _Call(NamedTuple):
    """Stands for what a function returns when the pickle is read."""

    function: Any
    arguments: tuple[Any, ...]


_LOADER = object()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, writer: Writer, role: str) -> None:
        self.file = _Capped()
        self.file.room = MAX_PICKLE_BYTES - writer.pickled_bytes
        super().__init__(self.file, pickle.HIGHEST_PROTOCOL)
        self.values = bytearray()
        self.needs: set[int] = set()
        self.met: dict[int, Any] = {}
        self.globals: dict[str, set[str]] = {}
        self._storages: dict[int, _Call] = {}
        self._writer, self._role = writer, role

    def persistent_id(self, value: Any) -> int | None:
        """Keeps home folders and secrets in a list of their own, which a bundle can leave out."""
        if type(value) is str:
            secret = value in self._writer.secrets
            if secret or (os.sep in value and without_home(value) != value):
                return self._writer.private.setdefault((value, secret), len(self._writer.private))
        return -1 if value is _LOADER else None

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is _Call:
            return tuple(value)
        if (place := self._writer.place_of(value)) is not None:
            return self._refer(place)
        if issubclass(kind, torch.Tensor):
            return self._tensor(value) if samples.is_plain(value) else self._anything(value)
        if issubclass(kind, type | types.FunctionType):
            return self._definition(value)
        if issubclass(kind, types.ModuleType) and sys.modules.get(name := value.__name__) is value:
            self._writer.code.meet(name)
            return importlib.import_module, (name,)
        if kind is types.CodeType:
            nameless = _Call(*self.dispatch_table[kind](value.replace(co_filename="")))
            return Loader.code, (_LOADER, nameless, self._writer.code.label(value.co_filename))
        if kind.__module__ == "numpy" and kind.__name__ == "ndarray" and value.dtype.kind in "biufc":
            return self._array(value)
        if (reduced := _by_name(value)) is not None:
            return reduced
        if self._role == "call" and issubclass(kind, state.SHARED):
            return self._refer(self._writer.share(value))
        if issubclass(kind, state.SHARED) or (kind.__weakrefoffset__ and kind.__dictoffset__ and _is_users(kind)):
            self.met[id(value)] = value
        return self._anything(value)

    def _refer(self, place: tuple[int, int]) -> Any:
        self.needs.add(place[0])
        return Loader.shared, (_LOADER, *place)

    def _anything(self, value: Any) -> Any:
        """A lock or an open file seldom matters to a compile. If it does, the worker fails to reproduce it."""
        if issubclass(type(value), torch.UntypedStorage | torch.TypedStorage):
            self._writer.program.note_raw_values()
        try:
            reducer = self.dispatch_table.get(type(value)) or copyreg.dispatch_table.get(type(value))
            if isinstance(value, io.IOBase):
                raise TypeError("cloudpickle would copy the whole file")
            return reducer(value) if reducer else value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        except Exception:
            return loading.Missing, (type(value).__name__,)

    def _definition(self, value: Any) -> Any:
        if type(value) is types.FunctionType and (reduced := _torch_wrapper(value)) is not None:
            return reduced
        reduced = super().reducer_override(value)
        if reduced is NotImplemented:
            self._writer.code.meet(value.__module__)
            if self._role == "state" and value.__module__ in self._writer.code.modules:
                own = vars(sys.modules[value.__module__])
                numbers = (name for name, each in own.items() if type(each) in (bool, int, float))
                self.globals.setdefault(value.__module__, set()).update(numbers)
            return reduced
        if self._role == "call":
            return self._refer(self._writer.share(value))
        self.met[id(value)] = value
        return self._function(value, reduced) if type(value) is types.FunctionType else reduced

    def _function(self, function: Any, reduced: tuple[Any, ...]) -> Any:
        make, (code, scope, *rest), (own, slots), *setters = reduced
        name = function.__globals__.get("__name__")
        if attributes(sys.modules.get(name)) is function.__globals__:
            scope = _Call(loading.globals_of, (name,))
            self._writer.code.meet(name)
            if name == "__main__":
                self.globals.setdefault(name, set()).update(slots["__globals__"])
            else:
                slots["__globals__"] = {}
        if id(function) in trace_rules._allowed_callable_ids:
            return loading.allowed_in_graph, (_Call(make, (code, scope, *rest)),), (own, slots), *setters
        return make, (code, scope, *rest), (own, slots), *setters

    def _tensor(self, tensor: Any) -> Any:
        base, storage = tensor._base, self._storage(tensor)
        if base is not None and (not samples.is_plain(base) or base.dtype != tensor.dtype):
            empty = samples.Form((0,), (1,), 0, tensor.dtype, str(tensor.device))
            base = _Call(samples.build, (empty, None, None, False, storage))
        elif base is not None and base.numel() > max(4 * tensor.numel(), WHOLE_BYTES):
            # A batch that is a slice of a whole data set needs its place in it, and none of the other values.
            base = _Call(samples.build, (samples.form_of(base), None, None, False, storage))
        extras = dict(attributes(tensor)), tensor.grad if tensor.is_leaf else None
        arguments = _LOADER, samples.form_of(tensor), self._corner(tensor), base, type(tensor), storage
        return Loader.tensor, arguments, extras, None, None, loading.finish_tensor

    def _storage(self, tensor: Any) -> _Call:
        """One object for all the tensors in one piece of memory. After `detach`, or as another type, none is a view."""
        return self._storages.setdefault(storage_id(tensor), _Call(samples.new_storage, (str(tensor.device),)))

    def _array(self, array: Any) -> Any:
        corner = array
        while corner.nbytes > WHOLE_BYTES:
            longest = corner.shape.index(max(corner.shape))
            corner = corner[(slice(None),) * longest + (slice((corner.shape[longest] + 1) // 2),)]
        return loading.array_from, (torch.from_numpy(corner.copy()), array.shape)

    def _corner(self, tensor: Any) -> samples.Corner:
        spent, before = self._writer.value_bytes, len(self.values)
        # The exact values of a large weight matter least.
        weight = self._role == "state" and tensor.is_floating_point() and tensor.nbytes > WHOLE_BYTES
        limit = CORNER_BYTES if weight or spent[self._role] > VALUE_BUDGET else WHOLE_BYTES
        corner = samples.take_corner(tensor, limit, self.values)
        spent[self._role] += len(self.values) - before
        return corner


def _is_users(kind: type) -> bool:
    file = attributes(sys.modules.get(kind.__module__)).get("__file__")
    return stacks.is_users(file) if isinstance(file, str) else kind.__module__ not in sys.builtin_module_names


def _by_name(value: Any) -> Any:
    """What torch keeps one of, and the modules that it has compiled."""
    kind = type(value)
    if value is os.environ:
        return loading.look_up, ("os", "environ")
    if issubclass(kind, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return loading.look_up, ("torch", f"ops.{value}")
    if issubclass(kind, torch._ops.HigherOrderOperator):
        return loading.look_up, ("torch", f"ops.higher_order.{value.name()}")
    if issubclass(kind, torch._ops._OpNamespace | torch._ops._Ops):
        return loading.look_up, ("torch", value.__name__.removeprefix("torch."))
    if issubclass(kind, torch._library.custom_ops.CustomOpDef):
        return loading.custom_op, (value._qualname,)
    if issubclass(kind, eval_frame.OptimizedModule):
        return _rewrapped(value.dynamo_ctx, value._orig_mod)
    return None


def _torch_wrapper(function: Any) -> Any:
    if is_inline_wrapper(function):
        return external_utils.wrap_inline, (function.__wrapped__,)
    if stacks.in_torch(function.__code__.co_filename) == "_dynamo/eval_frame.py" and function.__closure__:
        cells = dict(zip(function.__code__.co_freevars, function.__closure__, strict=True))
        if function.__code__.co_name in ("compile_wrapper", "_fn") and {"self", "fn"} <= cells.keys():
            return _rewrapped(cells["self"].cell_contents, cells["fn"].cell_contents)
    return None


def _rewrapped(context: Any, inner: Any) -> Any:
    if isinstance(context, eval_frame.DisableContext):
        return torch._dynamo.disable, (inner,)
    return modes.compiled, (inner, modes.compile_keywords(context))
