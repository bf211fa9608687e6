"""Runs a whole call again in eager mode. Only that shows a fault in Dynamo's tracing, or a wrongly reused compile."""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from compdbg.compilers.pytorch.check.ambient import Ambient
from compdbg.compilers.pytorch.check.arithmetic import Arithmetic, written_by
from compdbg.compilers.pytorch.check.copies import Frozen, Uncomparable, is_copyable
from compdbg.compilers.pytorch.check.effects import no_effects
from compdbg.compilers.pytorch.check.loans import Lender
from compdbg.compilers.pytorch.check.state import State, swapped
from compdbg.compilers.pytorch.check.tolerance import GRADIENT, Difference, differences, in_doubt
from compdbg.compilers.pytorch.internals.dispatcher import TorchDispatchMode
from compdbg.compilers.pytorch.internals.leaves import MAX_DEPTH, ends_of, members_of, tensors_in
from compdbg.compilers.pytorch.internals.modes import current_modes, entered
from compdbg.compilers.pytorch.internals.tensors import storage_id
from compdbg.compilers.pytorch.record.calls.bindings import LiveVisit
from compdbg.compilers.pytorch.record.calls.observer import LiveCall

_RESULT = "the result"
_HARMLESS_BREAK = re.compile(
    r"Data.dependent|Dynamic shape operator|Tensor\.(?:item|tolist|backward)\(\)|graph_break\(\)|operator `print`"
    r"|logging\.Logger"
)
"""Dynamo has seen all that a call does but what broke its graph. These do nothing that `State` cannot undo or hide."""


class EagerRaises(Uncomparable):
    """Its `__cause__` is eager mode's error."""


class WholeCall:
    """Made before a call runs. It holds the user's objects, so it must not outlive the call."""

    def __init__(self, call: LiveCall, lender: Lender | None) -> None:
        self._function, self._arguments = call.target, (call.args, dict(call.kwargs))
        self._context, self._uncompiled = call.context, call.wrapper and call.wrapper.f_locals["fn"]
        module = isinstance(call.target, torch.nn.Module) or hasattr(call.target, "__self__")
        roots = call.entry.bind(call.args, call.kwargs) | {"self" if module else call.entry.name: call.target}
        self._state = State(roots)
        tensors = [tensor for _, tensor in self._state.tensors.values()]
        self._gradients = {id(each): each.grad for each in tensors if each.is_leaf and each.grad is not None}
        self._frozen = Frozen([*tensors, *self._gradients.values()], lender, lasting=True)
        self._ambient = Ambient()

    def check_repeatable(self, steps: Sequence[LiveVisit]) -> None:
        for step in steps:
            log = step.log
            if log is None or log.skipped not in (None, "empty") or log.failure:
                raise Uncomparable("Dynamo left part of it untraced, which may not be safe to run twice")
            for each in log.breaks:
                if "open" in self._state.names or not _HARMLESS_BREAK.search(f"{each.reason} {each.explanation}"):
                    where = f" at {each.source}" if each.source else ""
                    raise Uncomparable(f"what breaks its graph{where} may not be safe to run twice")
        if "backward" in self._state.names and any(
            "backward" in b.reason for s in steps if s.log for b in s.log.breaks
        ):
            for _, tensor in self._state.tensors.values():
                if not tensor.is_leaf or tensor._backward_hooks or tensor._post_accumulate_grad_hooks:
                    raise Uncomparable("it runs a backward pass through hooks, or through a graph made before it")

    def compare(self, result: Any, confirm: bool) -> list[Difference]:
        """To `confirm` a difference spoils the process, so it is for a clone."""
        originals = {key: tensor for key, (_, tensor) in self._state.tensors.items()}
        actual = self._outcome(result, originals)
        try:
            expected, random = self.rerun()
        except Uncomparable:
            raise
        except Exception as error:
            raise EagerRaises(f"eager mode raises {type(error).__name__} on it") from error
        # Code may keep a cache in eager mode alone, so state counts only where both have it.
        doubtful = [
            name
            for name in in_doubt(actual, expected)
            if name.startswith(_RESULT) or (name in actual and name in expected)
        ]
        if doubtful and random:
            raise Uncomparable("it draws random numbers, which compiled code draws differently")
        found = differences(actual, expected, doubtful, lambda arithmetic: self.rerun(arithmetic)[0])
        return self._confirmed(found, actual, originals) if found and confirm else found

    def _confirmed(
        self, found: list[Difference], actual: Mapping[str, Any], originals: Mapping[int, Any]
    ) -> list[Difference]:
        """The differences that the compiled call gives again, from the very state that eager mode was given.

        The real call may have seen another, since threads, signal handlers and other processes went on meanwhile.
        It runs on the tensors themselves, whose identity its guards may ask for.
        """
        first = {difference.subject: _kept(actual.get(difference.subject)) for difference in found}
        self._frozen.write_back({id(tensor): tensor for tensor in (*originals.values(), *self._gradients.values())})
        for key, tensor in originals.items():
            if tensor.is_leaf:
                tensor.grad = self._gradients.get(key)
        self._ambient.generators.restore()
        # To enter a mode anew leaves traces that guards see.
        modes = contextlib.nullcontext() if current_modes() == self._ambient.modes else entered(self._ambient.modes)
        with modes, no_effects(), self._state.as_it_was({}):
            args, kwargs = self._arguments
            second = self._outcome(self._context(self._uncompiled)(*args, **kwargs), originals)
        unsteady = in_doubt({difference.subject: second.get(difference.subject) for difference in found}, first)
        if confirmed := [difference for difference in found if difference.subject not in unsteady]:
            return confirmed
        raise Uncomparable(
            f"{found[0].subject} depends on something that changed during the call, as it may in another thread"
        )

    def rerun(
        self, arithmetic: Arithmetic | None = None, watch: Callable[[], Any] = contextlib.nullcontext
    ) -> tuple[dict[str, Any], bool]:
        """What eager mode gives, and whether it drew random numbers."""
        with self._ambient.again():
            thawed = self._frozen.thaw(arithmetic, gradients=torch.is_grad_enabled())
            copies = {key: each.tensor for key, each in thawed.items()}
            for key, (_, tensor) in self._state.tensors.items():
                vars(copies[key]).update(vars(tensor))
                if key in self._gradients:
                    copies[key].grad = copies[id(self._gradients[key])]
            args, kwargs = swapped(self._arguments[0], copies), self._arguments[1]
            fence = _Fence(copies)
            with self._state.as_it_was(copies):
                with torch.compiler.set_stance("force_eager"), fence, arithmetic or contextlib.nullcontext(), watch():
                    result = self._function(*args, **{name: swapped(each, copies) for name, each in kwargs.items()})
                return self._outcome(result, copies), fence.random or not self._ambient.generators.unchanged()

    def _outcome(self, result: Any, tensors: Mapping[int, Any]) -> dict[str, Any]:
        outcome = {_RESULT + (f" at `{path}`" if path else ""): value for path, value in numbers_in(result)}
        for key, (path, _) in self._state.tensors.items():
            tensor = outcome[f"`{path}` after the call"] = tensors[key]
            if tensor.is_leaf and tensor.grad is not None:
                outcome[f"{GRADIENT}`{path}`"] = tensor.grad
        outcome |= {f"`{path}` after the call": value for path, value in self._state.contents()}
        if not all(is_copyable(each) or each.is_sparse or each.is_conj() for each in tensors_in(outcome)):
            raise Uncomparable("it gives a tensor subclass, or a nested or quantized tensor")
        return outcome


def _kept(value: Any) -> Any:
    return value.detach().clone() if isinstance(value, torch.Tensor) else value


def numbers_in(value: Any) -> Iterator[tuple[str, Any]]:
    """What an object keeps besides tensors, such as a flag that a cache is filled, may rightly differ."""
    for path, end, holder, _ in ends_of(value):
        is_item = holder is None or isinstance(holder, dict | tuple | list)
        if isinstance(end, torch.Tensor) or (is_item and isinstance(end, int | float)):
            yield path, end
    yield from _arrays_in("", value, 0)


def _arrays_in(path: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    """NumPy's arrays and numbers, as tensors. Dynamo compiles code that computes them, too."""
    numpy = sys.modules.get("numpy")
    if numpy is not None and isinstance(value, numpy.ndarray | numpy.generic) and not isinstance(value, float):
        with contextlib.suppress(TypeError, ValueError):
            yield path, torch.from_numpy(numpy.array(value))
    elif isinstance(value, dict | tuple | list) and depth < MAX_DEPTH:
        for suffix, item in members_of(value):
            yield from _arrays_in(path + suffix, item, depth + 1)


class _Fence(TorchDispatchMode):  # type: ignore[misc]
    """Stops the run before it can change a tensor that `State` did not find, and so did not replace by a copy."""

    supports_higher_order_operators = True

    def __init__(self, copies: Mapping[int, Any]) -> None:
        super().__init__()
        self.random = False
        self._own = {storage_id(each) for each in copies.values()}

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, schema = kwargs or {}, getattr(op, "_schema", None)
        if "c10d" in op.namespace:
            raise Uncomparable("it talks to other processes, which must not happen twice")
        self.random |= kwargs.get("generator") is not None
        foreign = [each for each in tensors_in((args, kwargs)) if storage_id(each) not in self._own]
        if foreign and op is not torch.ops.aten.lift_fresh.default:
            written = written_by(op, args, kwargs) if schema else []
            if any(each.requires_grad or any(each is w for w in tensors_in(written)) for each in foreign):
                raise Uncomparable("it uses a tensor of which no copy could be put in its place")
        else:
            foreign = []
        result = op(*args, **kwargs)
        self._own |= {*map(storage_id, tensors_in(result))} - {*map(storage_id, foreign)}
        return result
