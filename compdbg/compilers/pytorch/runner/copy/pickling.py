"""Pickles the user's program so that it compiles in a worker as it did here. `loading.py` reads the result.

cloudpickle alone loses the options of a compiled module, cannot take a compiled function or an op, copies every weight,
gives functions a copy of their globals, which Dynamo looks for in their module, and runs the user's `__getstate__`.
No string, number or bytecode of the user's lies in a pickle: each is a `Datum` in a list beside it.
"""

from __future__ import annotations

import dataclasses
import enum
import importlib
import io
import os
import pickle
import sys
import types
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import cloudpickle
import torch

from compdbg.compilers.pytorch.facts import stacks
from compdbg.compilers.pytorch.facts.forms import Form
from compdbg.compilers.pytorch.internals import dispatcher
from compdbg.compilers.pytorch.internals.dynamo import PACKAGE, eval_frame, external_utils, trace_rules
from compdbg.compilers.pytorch.internals.leaves import attributes
from compdbg.compilers.pytorch.internals.options import compile_keywords, compile_with
from compdbg.compilers.pytorch.internals.tensors import form_of, is_plain, marks_on, reduced, storage_id
from compdbg.compilers.pytorch.record.calls.entries import is_inline_wrapper
from compdbg.compilers.pytorch.runner.copy import (
    bytecode,
    layouts,
    loading,
    objects,
    rebuilding,
    samples,
    saved_names,
    state,
)
from compdbg.compilers.pytorch.runner.copy.contents import MAX_VALUES, Contents, Reduced, Use
from compdbg.compilers.pytorch.runner.copy.loading import Loader
from compdbg.compilers.pytorch.runner.copy.local_code import LocalCode
from compdbg.compilers.pytorch.runner.copy.program import Arrival, Program
from compdbg.formats.privacy.homes import without_home
from compdbg.model.holdings import Datum, write_data

MAX_PICKLE_BYTES = 64 << 20
"""For all that is not a tensor."""
VALUE_BUDGET = 32 << 20
"""For inputs, and again for weights. Within it a tensor keeps up to `WHOLE_BYTES`; past it, `CORNER_BYTES`."""
WHOLE_BYTES = 1 << 20
CORNER_BYTES = 16 << 10

_MAX_COUNTED = 1000
"""An enum's smaller values only count its members."""
_CLASS_TEXT = ("__module__", "__qualname__", "__slots__", "__match_args__", "__firstlineno__", "_fields", "_abc_impl")


class TooLargeError(Exception):
    def __str__(self) -> str:
        return f"the program holds more than {MAX_PICKLE_BYTES >> 20} MiB besides its tensors"


class WatchedObject(NamedTuple):
    place: tuple[int, int] | str
    """The holder's chunk and its position there, or the name of a module."""
    holder: weakref.ref[Any]
    baseline: dict[state.Slot, object]
    names: frozenset[str] | None = None


@dataclass
class Chunk:
    """A model or a function, with all that it holds."""

    needs: set[int] = field(default_factory=set)
    watches: list[WatchedObject] = field(default_factory=list)


class Writer:
    """Adds to a program. It refers to the user's objects only weakly."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.code = LocalCode()
        self.names: set[str] = set()
        self.pickled_bytes = 0
        self.value_bytes = {"call": 0, "state": 0}
        self._chunks: list[Chunk] = []
        self._places: dict[int, tuple[weakref.ref[Any], tuple[int, int]]] = {}

    def write_call(self, number: int, call: Any, owners: list[Any]) -> None:
        """`owners` are the objects, of whatever kind, that have to be the same in every call."""
        with samples.unobserved():
            pickler = _Pickler(self, "call")
            for owner in owners:
                self.code.hold(owner, is_bound=True)
            pickler.needs |= {self.share(each)[0] for each in owners if type(each).__weakrefoffset__}
            pickler.dump(pickler.contents.of(call, Use()))
            changes = list(self._changes(pickler.needs))
            pickler.dump([(*where, pickler.contents.of(value, _use(where[1]))) for *where, value in changes])
        self._store(f"call/{number}", pickler)

    def holders(self) -> list[Any]:
        """The models and other objects that have been kept so far, and are still alive."""
        return [watch.holder() for chunk in self._chunks for watch in chunk.watches]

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
                chunk.watches.append(
                    WatchedObject((number, index), weakref.ref(each), state.signatures(state.slots_of(each)))
                )
        chunk.watches += [self._watch_globals(name, used) for name, used in pickler.globals.items()]
        self._store(f"state/{number}", pickler)
        return number, 0

    def _watch_globals(self, name: str, used: set[str]) -> WatchedObject:
        """Another chunk or an import may set a global too, so every call says what it is, unless it is a tensor."""
        module = sys.modules[name]
        tensors = ((slot, value) for slot, value in state.slots_of(module) if issubclass(type(value), torch.Tensor))
        return WatchedObject(name, weakref.ref(module), state.signatures(tensors), frozenset(used))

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
        data = write_data(pickler.data)
        size = self.pickled_bytes + pickler.file.tell() + len(data)
        if size > MAX_PICKLE_BYTES:
            raise TooLargeError
        self.pickled_bytes = size
        self.program.add(name, pickler.file.getvalue(), data, bytes(pickler.values), pickler.arriving)
        self.describe()

    def describe(self) -> None:
        self.program.describe(
            self.code.modules, self.code.texts, self.code.libraries, self.names, self.code.reach, self.code.lazy
        )


def _use(slot: state.Slot) -> Use:
    return Use().under(str(slot[1]))


class _Capped(io.BytesIO):
    room = 0

    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > self.room:
            raise TooLargeError
        return super().write(data)


_LOADER = object()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, writer: Writer, role: str) -> None:
        self.file = _Capped()
        self.file.room = MAX_PICKLE_BYTES - writer.pickled_bytes
        super().__init__(self.file, pickle.HIGHEST_PROTOCOL)
        self.values = bytearray()
        self.arriving: list[Arrival] = []
        self.data: list[Datum] = []
        self.contents = Contents(writer.names, writer.code.hold)
        self.needs: set[int] = set()
        self.met: dict[int, Any] = {}
        self.globals: dict[str, set[str]] = {}
        self._storages: dict[int, Reduced] = {}
        self._writer, self._role = writer, role
        self._ours = {id(each): name for name, each in (saved_names.NAMES | {loading.LOADER: _LOADER}).items()}

    def persistent_id(self, value: Any) -> int | str | None:
        if type(value) is str and os.sep in value and without_home(value) != value:
            value = Datum("text", "", value)
        if type(value) is Datum:
            self.data.append(value)
            self.file.room -= len(value.value) if isinstance(value.value, str | bytes) else 8
            return len(self.data) - 1
        return self._ours.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is Reduced:
            return value.parts
        self._writer.code.hold(value.__func__ if kind is types.MethodType else kind, is_bound=True)
        if (place := self._writer.place_of(value)) is not None:
            return self._refer(place)
        if issubclass(kind, torch.Tensor):
            return self._tensor(value) if is_plain(value) else self._special_tensor(value)
        if kind in (torch.UntypedStorage, torch.TypedStorage):
            return self._raw_storage(value)
        if issubclass(kind, type | types.FunctionType):
            return self._definition(value)
        if (
            issubclass(kind, types.ModuleType)
            and sys.modules.get(name := attributes(value).get("__name__", "")) is value
        ):
            self._writer.code.meet(name)
            return (loading.Missing, ("module",)) if loading.is_private(name) else (importlib.import_module, (name,))
        if kind is types.CodeType and (spot := self._writer.code.spot_of(value)):
            return Loader.code, (_LOADER, bytecode.parted(value, spot), spot.file)
        if kind is types.CodeType:
            nameless = Reduced(*self.dispatch_table[kind](value.replace(co_filename="")))
            return Loader.code, (_LOADER, nameless, self._writer.code.label(value.co_filename))
        if "numpy" in sys.modules and issubclass(kind, sys.modules["numpy"].ndarray):
            return self._array(value)
        if str(kind.__module__).partition(".")[0] == "compdbg":
            return self._own(value)
        if (reduced := _by_name(value)) is not None:
            return reduced
        if self._role == "call" and issubclass(kind, state.SHARED):
            return self._refer(self._writer.share(value))
        followed = kind.__weakrefoffset__ and kind.__dictoffset__ and self.contents.use_of(value).role != "row"
        if issubclass(kind, state.SHARED) or (followed and _is_users(kind)):
            self.met[id(value)] = value
        return objects.reduced(value, self.contents)

    def _refer(self, place: tuple[int, int]) -> Any:
        self.needs.add(place[0])
        return Loader.shared, (_LOADER, *place)

    def _own(self, value: Any) -> Any:
        """One of compdbg's objects. Those without a saved name, such as a recording, are no part of the program."""
        kind = type(value)
        if id(kind) not in self._ours:
            return loading.Missing, (kind.__name__,)
        if not dataclasses.is_dataclass(kind):
            return kind, tuple(value)
        own = dict(vars(value))
        for name in own.keys() & {"arguments", "defaults"}:
            own[name] = self.contents.attributes(own[name], Use())
        # The names of torch's settings are no data of the user's, and a worker cannot do without them.
        self._writer.names.update(own.get("config", ()))
        for name in own.keys() & {"options", "config"}:
            own[name] = self.contents.attributes(own[name], Use("setting"))
        if type(backend := attributes(value).get("options", {}).get("backend")) is str:
            self._writer.names.add(backend)
        return rebuilding.blank, (kind, object), own

    def _definition(self, value: Any) -> Any:
        if type(value) is types.FunctionType and (reduced := _torch_wrapper(value)) is not None:
            return reduced
        if loading.is_private(value.__module__):
            return loading.Missing, (value.__name__,)
        reduced = super().reducer_override(value)
        if reduced is NotImplemented:
            for each in (value, *(value.__mro__ if issubclass(type(value), type) else ())):
                self._writer.code.meet(each.__module__)
            if self._role == "state" and value.__module__ in self._writer.code.modules:
                own = vars(sys.modules[value.__module__])
                numbers = (name for name, each in own.items() if type(each) in (bool, int, float))
                self.globals.setdefault(value.__module__, set()).update(numbers)
            return reduced
        # A library's decorator made this class as a module was imported. A copy would not be the class that it knows.
        if issubclass(type(value), type) and (found := self._writer.code.instance_of(value)):
            return type, (Reduced(loading.look_up, found),)
        if self._role == "call":
            return self._refer(self._writer.share(value))
        self.met[id(value)] = value
        return self._function(value, reduced) if type(value) is types.FunctionType else self._class(value, reduced)

    def _class(self, kind: type, reduced: tuple[Any, ...]) -> Any:
        if len(reduced) < 3:
            return reduced
        make, arguments, (own, slots), *setters = reduced
        self._writer.names.update(own.get("__annotations__", ()))
        if issubclass(kind, enum.Enum):
            counted = [name for name, each in arguments[3].items() if type(each) is int and abs(each) < _MAX_COUNTED]
            members = self.contents.attributes(arguments[3], Use(), counted)
            arguments = (*arguments[:3], members, *arguments[4:])
        kept = self.contents.attributes(own, Use()) | {name: own[name] for name in _CLASS_TEXT if name in own}
        return make, arguments, (kept, slots), *setters

    def _function(self, function: Any, reduced: tuple[Any, ...]) -> Any:
        make, (code, scope, *rest), (own, slots), *setters = reduced
        name = function.__globals__.get("__name__")
        if attributes(sys.modules.get(name)) is function.__globals__:
            scope = Reduced(loading.globals_of, (name,))
            self._writer.code.meet(name)
            if name == "__main__":
                self.globals.setdefault(name, set()).update(slots["__globals__"])
            else:
                slots["__globals__"] = {}
        own, slots = self.contents.attributes(own, Use()), self._function_slots(function.__code__, slots)
        if id(function) in trace_rules._allowed_callable_ids:
            return loading.allowed_in_graph, (Reduced(make, (code, scope, *rest)),), (own, slots), *setters
        return make, (code, scope, *rest), (own, slots), *setters

    def _function_slots(self, code: types.CodeType, slots: dict[str, Any]) -> dict[str, Any]:
        def by_name(names: Sequence[str], values: Sequence[Any] | None) -> tuple[Any, ...] | None:
            pairs = zip(reversed(names), reversed(values or ()), strict=False)
            return tuple(self.contents.of(value, Use().under(name)) for name, value in pairs)[::-1] or None

        tables = ("__kwdefaults__", "__annotations__")
        return {
            **slots,
            **{name: self.contents.attributes(slots[name], Use()) for name in tables if slots.get(name)},
            "__globals__": self.contents.variables(slots["__globals__"]),
            "__doc__": self.contents.of(slots["__doc__"], Use()),
            "__defaults__": by_name(code.co_varnames[: code.co_argcount], slots["__defaults__"]),
            "__closure__": by_name(code.co_freevars, slots["__closure__"]),
        }

    def _special_tensor(self, tensor: Any) -> Any:
        """A sparse, nested or quantized one, or a wrapper. torch describes it by plain tensors and storages."""
        try:
            make, arguments = reduced(tensor, pickle.HIGHEST_PROTOCOL)
        except RuntimeError:
            return loading.Missing, (type(tensor).__name__,)
        made = rebuilding.attempt, (type(tensor).__name__, rebuilding.special_tensor, (make, arguments, type(tensor)))
        return *made, (object, None, self._extras(tensor)), None, None, rebuilding.fill

    def _raw_storage(self, storage: Any) -> Any:
        untyped = storage if type(storage) is torch.UntypedStorage else storage._untyped_storage
        content = torch.empty(0, dtype=torch.uint8, device=untyped.device).set_(untyped)
        return rebuilding.storage_of, (content, None if untyped is storage else storage.dtype)

    def _extras(self, tensor: Any) -> dict[str, Any]:
        return self.contents.attributes(objects.own_attributes(tensor), Use(), marks_on(tensor))

    def _tensor(self, tensor: Any) -> Any:
        base, storage = tensor._base, self._storage(tensor)
        if base is not None and (not is_plain(base) or base.dtype != tensor.dtype):
            empty = Form((0,), (1,), 0, tensor.dtype, str(tensor.device))
            base = Reduced(samples.build, (empty, None, None, False, storage))
        elif base is not None and base.numel() > max(4 * tensor.numel(), WHOLE_BYTES):
            # A batch that is a slice of a whole data set needs its place in it, and none of the other values.
            base = Reduced(samples.build, (layouts.parted_form(form_of(base)), None, None, False, storage))
        extras = self._extras(tensor), tensor.grad if tensor.is_leaf else None
        arguments = (
            _LOADER,
            *layouts.parted(form_of(tensor), self._corner(tensor), self._role),
            base,
            type(tensor),
            storage,
        )
        return Loader.tensor, arguments, extras, None, None, loading.finish_tensor

    def _storage(self, tensor: Any) -> Reduced:
        """One object for all the tensors in one piece of memory. After `detach`, or as another type, none is a view."""
        return self._storages.setdefault(storage_id(tensor), Reduced(samples.new_storage, (str(tensor.device),)))

    def _array(self, value: Any) -> Any:
        numpy = sys.modules["numpy"]
        array = corner = numpy.ndarray.view(value, numpy.ndarray)
        about = array.shape, array.dtype, type(value) if type(value) is numpy.memmap else numpy.ndarray
        if array.dtype.hasobject:
            items = self.contents.sequence(array.flat, min(array.size, MAX_VALUES), self.contents.use_of(value))
            return rebuilding.attempt, ("array", rebuilding.array_like, (items, *about))
        while corner.nbytes > WHOLE_BYTES and corner.size > 1:
            longest = corner.shape.index(max(corner.shape))
            corner = corner[(slice(None),) * longest + (slice((corner.shape[longest] + 1) // 2),)]
        corner = corner.copy()
        if not (corner.dtype.char in "?bBhilqefdFD" and corner.dtype.isnative):
            corner = corner.reshape(-1).view("u1").reshape(*corner.shape, corner.itemsize)
        return rebuilding.attempt, ("array", rebuilding.array_like, (torch.from_numpy(corner), *about))

    def _corner(self, tensor: Any) -> samples.Corner:
        spent, before = self._writer.value_bytes, len(self.values)
        # The exact values of a large weight matter least.
        weight = self._role == "state" and tensor.is_floating_point() and tensor.nbytes > WHOLE_BYTES
        limit = CORNER_BYTES if weight or spent[self._role] > VALUE_BUDGET else WHOLE_BYTES
        corner = samples.take_corner(tensor, limit, self.values, self.arriving)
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
    if path := dispatcher.path_within_torch(value):
        return loading.look_up, ("torch", path)
    if name := dispatcher.custom_op_name(value):
        return loading.custom_op, (name,)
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
        return PACKAGE.disable, (inner,)
    return compile_with, (inner, compile_keywords(context))
