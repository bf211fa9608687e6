"""Reads what `pickling.py` wrote. This runs the program's code, so it happens only in a worker, and only with trust.

Saved programs call the functions of this file through `saved_names.py`, so they have to keep their parameters.
"""

import dataclasses
import importlib
import io
import operator
import pickle
import sys
import types
from collections.abc import Mapping
from typing import Any

import torch

from compdbg.compilers.pytorch.check.copies import is_copyable
from compdbg.compilers.pytorch.check.images import Shelf
from compdbg.compilers.pytorch.facts.forms import Form
from compdbg.compilers.pytorch.internals.dispatcher import custom_op_named
from compdbg.compilers.pytorch.internals.tensors import as_subclass
from compdbg.compilers.pytorch.runner.copy import local_code, samples, state, weights
from compdbg.compilers.pytorch.runner.copy.program import Program

LOADER = "loader"
"""A pickle's name for the loader that reads it."""
_GRADIENT_SETS = 3
"""Those of the replay, and those of a probe in eager mode and compiled."""


class Loader:
    def __init__(self, program: Program, names: Mapping[str, Any]) -> None:
        """`names` is the table of `saved_names.py`, which has this class in it."""
        self._program, self._names = program, names
        self._about = program.about
        self._chunks: dict[int, list[Any]] = {}
        self._original: list[tuple[Any, state.Slot, Any]] = []
        self._codes: dict[tuple[str, types.CodeType], types.CodeType] = {}
        self._values: bytes | None = None
        self._reading, self._shelf = "", Shelf()
        local_code.install(self._about.modules, self._about.texts)
        sys.path[:0] = [folder for folder in self._about.path if folder not in sys.path]

    def call(self, number: int) -> Any:
        """A new copy of a call's arguments. Also puts the model and the globals as that call found them."""
        call, changes = self._read(f"call/{number}")
        for holder, slot, value in self._original:
            state.write(holder, slot, value)
        for place, slot, value in changes:
            state.write(importlib.import_module(place) if isinstance(place, str) else self.shared(*place), slot, value)
        return _with_defaults(call)

    def holders(self) -> list[Any]:
        """The models, functions and classes that have been loaded."""
        return [each for chunk in self._chunks.values() for each in chunk]

    def require_room_to_train(self) -> None:
        """Weights are shared, but each copy of the program has gradients of its own."""
        modules = (holder for holder in self.holders() if issubclass(type(holder), torch.nn.Module))
        held = {id(weight): weight for module in modules for weight in vars(module).get("_parameters", {}).values()}
        trained = [weight for weight in held.values() if is_copyable(weight) and weight.requires_grad and weight.is_cpu]
        weights.require_room("the gradients", _GRADIENT_SETS * sum(weight.nbytes for weight in trained))

    def shared(self, chunk: int, index: int) -> Any:
        if chunk not in self._chunks:
            held = self._chunks[chunk] = self._read(f"state/{chunk}")[1]
            slots = ((each, *slot) for each in held if not isinstance(each, type) for slot in state.slots_of(each))
            self._original += [each for each in slots if state.signature(each[2]) is not None]
        return self._chunks[chunk][index]

    def code(self, code: types.CodeType, file: str) -> types.CodeType:
        """Dynamo's cache hangs on the code object, so functions that shared one have to share it again."""
        return self._codes.setdefault((file, code), code.replace(co_filename=file))

    def tensor(self, form: Form, corner: samples.Corner, base: Any, kind: Any, storage: Any = None) -> Any:
        values = samples.corner_values(corner, form.dtype, self._values)
        is_weight = self._reading.startswith("state/") or issubclass(kind, torch.nn.Parameter)
        if is_weight and base is None:
            storage = samples.new_storage(form.device) if storage is None else storage
            if weights.fill(storage, form, values, self._shelf):
                return as_kind(samples.build(form, storage=storage), kind)
            if str(form.device) == "cpu":
                weights.require_room("one of its weights", form.extent * form.dtype.itemsize - storage.nbytes())
        return as_kind(samples.build(form, values, base, storage=storage), kind)

    def _read(self, name: str) -> tuple[Any, Any]:
        content, data, values = self._program.part(name)
        outer = self._reading, self._values, self._shelf
        self._reading, self._values, self._shelf = name, values, Shelf()
        try:
            unpickler = _Unpickler(io.BytesIO(content))
            unpickler.data, unpickler.names = [*data, self], {**self._names, LOADER: self}
            with self._shelf:
                return unpickler.load(), unpickler.load()
        finally:
            self._reading, self._values, self._shelf = outer


def _with_defaults(saved: Any) -> Any:
    """A file lacks the fields that were added after it was saved."""
    for each in dataclasses.fields(saved) if dataclasses.is_dataclass(saved) else ():
        if each.name not in vars(saved) and each.default_factory is not dataclasses.MISSING:
            setattr(saved, each.name, each.default_factory())
        elif each.name == "modes":
            _with_defaults(saved.modes)
    return saved


class _Unpickler(pickle.Unpickler):
    data: list[Any]
    """The strings and numbers of the pickle, and then its loader, which format version 1 knows as the last."""
    names: Mapping[str, Any]

    def persistent_load(self, key: int | str) -> Any:
        if isinstance(key, int):
            return self.data[key]
        if key not in self.names:
            raise LookupError(f"the program needs {key!r}, which this compdbg lacks; upgrade compdbg")
        return self.names[key]

    def find_class(self, module: str, name: str) -> Any:
        """Format version 1 has each of our names after the module that then held it."""
        if is_private(module):
            return self.names.get(name) or Missing(name)
        return super().find_class(module, name)


def is_private(module: object) -> bool:
    return type(module) is str and module.startswith("compdbg.")


class Missing:
    """Stands for an object that could not be copied. It can serve as a lock."""

    def __init__(self, kind: str) -> None:
        self.kind = kind

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"the program's {vars(self).get('kind')} could not be copied to the worker")

    def __enter__(self) -> None:
        return None

    def __exit__(self, *error: object) -> None:
        return None


def as_kind(tensor: Any, kind: Any) -> Any:
    if issubclass(kind, torch.nn.Parameter):
        return as_subclass(tensor, kind)
    return tensor if kind is torch.Tensor else tensor.as_subclass(kind)


def finish_tensor(tensor: Any, extras: tuple[dict[str, Any], Any]) -> None:
    vars(tensor).update(extras[0])
    if extras[1] is not None:
        tensor.grad = extras[1]


def array_from(corner: Any, shape: tuple[int, ...]) -> Any:
    return samples.tiled(corner, shape).contiguous().numpy()


def globals_of(module: str) -> dict[str, Any]:
    return vars(importlib.import_module(module))


def look_up(module: str, path: str) -> Any:
    return operator.attrgetter(path)(importlib.import_module(module))


def custom_op(name: str) -> Any:
    known = custom_op_named(name)
    if known is None:
        raise LookupError(f"the custom op {name} is not defined in the worker")
    return known


def allowed_in_graph(function: Any) -> Any:
    return torch.compiler.allow_in_graph(function)
