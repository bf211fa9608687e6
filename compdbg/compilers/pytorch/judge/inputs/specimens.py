"""A recorded call that can be made again and again, from the state that it found, with other inputs."""

import contextlib
import functools
import io
import linecache
import signal
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from compdbg.compilers.pytorch.check.arithmetic import Arithmetic
from compdbg.compilers.pytorch.check.copies import Frozen, Thawed, is_copyable
from compdbg.compilers.pytorch.check.promises.custom_ops import WithFakeKernels
from compdbg.compilers.pytorch.check.state import State, swapped
from compdbg.compilers.pytorch.check.tolerance import GRADIENT
from compdbg.compilers.pytorch.check.whole_call import numbers_in
from compdbg.compilers.pytorch.internals import modes
from compdbg.compilers.pytorch.internals.hooks import describe
from compdbg.compilers.pytorch.internals.leaves import ends_of, find_leaves
from compdbg.compilers.pytorch.internals.tensors import is_plain, with_history
from compdbg.compilers.pytorch.judge.eager_cond import eager_cond, eager_scan
from compdbg.compilers.pytorch.judge.inputs import taps
from compdbg.compilers.pytorch.judge.inputs.settings import watched_settings
from compdbg.compilers.pytorch.judge.inputs.variations import WEIGHTS, Variation
from compdbg.compilers.pytorch.judge.results import uncompiled
from compdbg.compilers.pytorch.judge.statements import FAKE_KERNEL
from compdbg.compilers.pytorch.judge.tracing import lines_run
from compdbg.compilers.pytorch.runner.copy import samples
from compdbg.compilers.pytorch.runner.copy.arguments import with_leaves
from compdbg.compilers.pytorch.runner.worker.obstacles import device_error, is_out_of_memory, obstacle_in
from compdbg.process import serving

WHOLE_RESULT = 1 << 16
WHOLE_STATE = 1 << 11
PARTS = 509
"""A tensor with more elements than those two is compared by so many sums. The number is prime, so no row lines up."""

_NUMBERS = {"int": torch.int64, "float": torch.float64, "bool": torch.bool}


class UnfinishedError(BaseException):
    """A run took too long, or met a limit of the worker's. The user's `except Exception` must not catch it."""


@dataclass
class Observation:
    """What one run did."""

    result: dict[str, Any] = field(default_factory=dict)
    words: list[tuple[str, Any]] = field(default_factory=list)
    """The strings in the result, and its `None`s."""
    state: dict[str, Any] = field(default_factory=dict)
    """Only what the run changed."""
    gradients: dict[str, Any] = field(default_factory=dict)
    printed: str = ""
    error: str | None = None
    error_types: tuple[str, ...] = ()
    """Its class, and then those that it inherits from."""
    generators: int | None = None
    """Where the random generators stood afterwards; None if it drew nothing."""
    lines: tuple[tuple[str, int], ...] = ()
    """The one that ran last is at the end."""
    tests: frozenset[tuple[str, bool]] = frozenset()
    settings: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """The numbers that it read besides its arguments, with other values for each."""
    sharing: frozenset[str] = frozenset()
    """In words, which results share their memory with another tensor, or among their own elements."""
    seconds: float = 0


class Specimen:
    def __init__(
        self,
        function: str,
        call: Callable[[dict[str, Any]], Any],
        target: Any,
        arguments: Mapping[str, Any],
        ambient: modes.Modes,
        backward: bool = False,
        bystanders: Collection[str] = (),
    ) -> None:
        """`call` is given the arguments by name, and reaches no state but theirs and that of `target`.

        `bystanders` are arguments that the user's code happens to have at hand. One that equals a size may be that
        size, so it changes only along with it.
        """
        self.function, self.backward = function, backward
        self.used: set[str] | None = None
        """The paths of the results that the program differentiates, where that is known. Otherwise it may be any."""
        self._call, self._arguments, self._modes = call, dict(arguments), ambient
        self._state = State({"self": target, **arguments}, strict=False)
        self._tensors = {key: entry for key, entry in self._state.tensors.items() if is_copyable(entry[1])}
        tensors = [tensor for _, tensor in self._tensors.values()]
        self._gradients = {
            id(it): it.grad for it in tensors if it.is_leaf and it.grad is not None and is_copyable(it.grad)
        }
        self._frozen = Frozen([*tensors, *self._gradients.values()])
        self._leaves = [
            leaf for leaf in find_leaves(arguments) if leaf.kind in _NUMBERS or leaf.identity in self._tensors
        ]
        sizes = {size for leaf in self._leaves if leaf.kind == "tensor" for size in leaf.value.shape}
        self.followers = {
            it.name for it in self._leaves if it.name in bystanders and it.kind == "int" and it.value in sizes
        }
        self.weights = {uncompiled(path) for path, it in self._tensors.values() if isinstance(it, torch.nn.Parameter)}
        with torch.no_grad():
            self.initial = self._state_now({})
            for key, gradient in self._gradients.items():
                self.initial[GRADIENT + uncompiled(self._tensors[key][0])] = _reduced(gradient, WHOLE_STATE)

    @functools.cached_property
    def _inputs(self) -> dict[str, Any]:
        thawed = self._frozen.thaw()
        return {
            leaf.name: thawed[leaf.identity].tensor.detach()
            if leaf.kind == "tensor"
            else torch.tensor(leaf.value, dtype=_NUMBERS[leaf.kind])
            for leaf in self._leaves
            if leaf.kind != "int" or leaf.value.bit_length() < 64
        }

    def inputs(self, variation: Variation | None = None) -> dict[str, Any]:
        """By name, with each number as a tensor."""
        found = dict(self._inputs)
        for step in variation.steps if variation else ():
            moved = {found[name].size(dim) for name, dim in step.dims if name in found and dim < found[name].dim()}
            found |= {name: torch.tensor(step.amount) for name in self.followers if int(found[name]) in moved}
            found |= {name: step.applied(name, found[name]) for name in step.names if name in found}
        return found

    def run(
        self,
        variation: Variation,
        files: Collection[str],
        seconds: float = 0,
        arithmetic: Arithmetic | None = None,
        compiled: bool = False,
    ) -> Observation:
        """Raises `UnfinishedError` after so many `seconds` of the processor's time, unless those are 0."""
        serving.tell(None)
        thawed, numbers = self._prepared(variation, arithmetic)
        copies, seen, printed = {key: it.tensor for key, it in thawed.items()}, Observation(), io.StringIO()
        with contextlib.ExitStack() as stack:
            stack.enter_context(self._state.as_it_was(copies))
            arguments = {name: swapped(value, copies) for name, value in self._arguments.items()}
            changed = [leaf for leaf in self._leaves if leaf.name in numbers]
            arguments = with_leaves(arguments, changed, lambda leaf, old: numbers[leaf.name])
            # The state leaves out an object of Python's or torch's own classes, such as an `argparse.Namespace`.
            stack.callback(with_leaves, arguments, changed, lambda leaf, new: leaf.value)
            for module in self._state.modules() if variation.flips_training else ():
                vars(module)["training"] = not vars(module).get("training")
            stack.enter_context(contextlib.redirect_stdout(printed))
            samples.seed()
            untouched, started = samples.generators(), time.process_time()
            with contextlib.ExitStack() as watching:
                tests, lines = set(), {}
                if not compiled:
                    tests = watching.enter_context(taps.watched(dict(variation.forced)))
                    seen.settings = watching.enter_context(watched_settings(dict(variation.settings)))
                    lines = watching.enter_context(lines_run(files))
                    if arithmetic is None and any(_has_fake_kernel("".join(linecache.getlines(it))) for it in files):
                        watching.enter_context(WithFakeKernels())
                    watching.enter_context(eager_cond())
                    watching.enter_context(_compiling(variation.is_compiling))
                watching.enter_context(_limited(seconds))
                result = self._made(arguments, seen, arithmetic, compiled, variation.earlier_calls)
            seen.seconds, seen.lines, seen.tests = time.process_time() - started, tuple(lines), frozenset(tests)
            generators = samples.generators()
            seen.generators = None if generators == untouched else generators
            seen.printed = printed.getvalue()
            if seen.error is None:
                self._observe(seen, result, thawed)
        return seen

    def _made(
        self,
        arguments: dict[str, Any],
        seen: Observation,
        arithmetic: Arithmetic | None,
        compiled: bool,
        earlier_calls: int,
    ) -> Any:
        ambient = replace(self._modes, stance="default" if compiled else "force_eager")
        try:
            with modes.entered(ambient), arithmetic or contextlib.nullcontext():
                for _ in range(earlier_calls + 1):
                    result = self._call(arguments)
            wanted = (end for path, end, *_ in ends_of(result) if self.used is None or path in self.used)
            if self.backward and (outputs := samples.differentiable(wanted)):
                cotangents = samples.gradients_for(outputs)
                with modes.entered(replace(ambient, autocast={})), arithmetic or contextlib.nullcontext():
                    torch.autograd.backward(outputs, cotangents)
        except (Exception, SystemExit) as error:
            if spoilt := device_error():
                raise spoilt from error
            if is_out_of_memory(error) or obstacle_in(error):
                raise UnfinishedError from error
            seen.error, seen.error_types = describe(error), tuple(kind.__name__ for kind in type(error).__mro__)
            return None
        return result

    def _prepared(
        self, variation: Variation, arithmetic: Arithmetic | None
    ) -> tuple[dict[int, Thawed], dict[str, Any]]:
        """Copies of the tensors, by the ids of their originals, and the numbers that the variation changes."""
        thawed, numbers = self._frozen.thaw(arithmetic, gradients=self.backward or self._modes.grad_enabled), {}
        convert = arithmetic.convert if arithmetic else torch.clone
        names = {name for step in variation.steps for name in step.names}
        inputs, names = self.inputs(variation) if names else {}, names | self.followers
        for leaf in (leaf for leaf in self._leaves if leaf.name in names and leaf.name in inputs):
            if leaf.kind == "tensor":
                thawed[leaf.identity] = _like(thawed[leaf.identity].tensor, convert(inputs[leaf.name]))
            else:
                numbers[leaf.name] = inputs[leaf.name].item()
        for key, (_, original) in self._tensors.items():
            tensor = thawed[key].tensor
            vars(tensor).update(vars(original))
            if isinstance(tensor, torch.nn.Parameter) and tensor.requires_grad:
                for step in (step for step in variation.steps if WEIGHTS in step.names):
                    tensor.detach().copy_(step.applied(WEIGHTS, tensor.detach()))
            if key in self._gradients and tensor.shape == original.shape:
                tensor.grad = thawed[id(self._gradients[key])].tensor.detach()
        return thawed, numbers

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def _observe(self, seen: Observation, result: Any, thawed: Mapping[int, Thawed]) -> None:
        seen.result = {path: _reduced(value, WHOLE_RESULT) for path, value in numbers_in(result)}
        ends = ((path, end, holder) for path, end, holder, _ in ends_of(result) if isinstance(end, str | None))
        seen.words = [(path, end) for path, end, holder in ends if isinstance(holder, dict | tuple | list | None)]
        given = {uncompiled(path): thawed[key].tensor for key, (path, _) in self._tensors.items()}
        seen.sharing = frozenset(_sharing(result, given))
        now = self._state_now({key: it.tensor for key, it in thawed.items()})
        seen.state = {path: value for path, value in now.items() if not is_same(value, self.initial.get(path))}
        for key, (path, _) in self._tensors.items():
            if thawed[key].leaf.is_leaf and (gradient := thawed[key].leaf.grad) is not None:
                seen.gradients[uncompiled(path)] = _reduced(gradient, WHOLE_STATE)

    def _state_now(self, copies: Mapping[int, Any]) -> dict[str, Any]:
        """A tensor that has been replaced goes by its path, and so does what has taken its place."""
        found = {path: copies.get(key, tensor) for key, (path, tensor) in self._tensors.items()}
        found |= {path: value for path, value in self._state.values() if not path.endswith("training")}
        return {uncompiled(path): _reduced(value, WHOLE_STATE) for path, value in found.items()}


def _like(old: Any, values: Any) -> Thawed:
    if isinstance(old, torch.nn.Parameter):
        values = torch.nn.Parameter(values, old.requires_grad)
    return Thawed(values.requires_grad_(old.requires_grad), values) if old.is_leaf else Thawed(*with_history(values))


def _sharing(result: Any, given: Mapping[str, Any]) -> Iterator[str]:
    owners = {tensor.untyped_storage().data_ptr(): path for path, tensor in given.items() if is_plain(tensor)}
    for _, end, *_ in ends_of(result):
        if isinstance(end, torch.Tensor) and is_plain(end) and end.numel():
            if owner := owners.get(end.untyped_storage().data_ptr()):
                yield f"a result shares its memory with `{owner}`"
            if any(size > 1 and stride == 0 for size, stride in zip(end.shape, end.stride(), strict=True)):
                yield "several elements of a result are one in memory"


def _reduced(value: Any, most: int) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    if value.is_nested:
        value = torch.cat([part.reshape(-1) for part in value.unbind()])
    value = value.detach().dequantize() if value.is_quantized else value.detach().to_dense()
    if value.numel() <= most:
        return value.as_subclass(torch.Tensor).to("cpu", copy=True)
    flat, whole = value.reshape(-1), value.numel() - value.numel() % PARTS
    sums = flat[:whole].view(-1, PARTS).sum(0)
    sums[: len(flat) - whole] += flat[whole:]
    return sums.as_subclass(torch.Tensor).cpu()


def is_same(one: Any, other: Any) -> bool:
    if isinstance(one, torch.Tensor) and isinstance(other, torch.Tensor):
        return bool(one.dtype == other.dtype and torch.equal(one, other))
    return type(one) is type(other) and one == other


@contextlib.contextmanager
def _limited(seconds: float) -> Iterator[None]:
    """A NaN keeps many a loop from ending."""

    def stop(*_: object) -> None:
        raise UnfinishedError

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, seconds, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)


def _asked_by_user() -> bool:
    """Runs as the body of torch's functions, with their globals, so it imports what it needs."""
    import sys

    from compdbg.compilers.pytorch.facts.stacks import in_torch

    frame: Any = sys._getframe(1)
    # torch has older names for the question, which hand it on.
    while frame.f_back and frame.f_code.co_name == "is_compiling":
        frame = frame.f_back
    return in_torch(frame.f_code.co_filename) is None


@contextlib.contextmanager
def _compiling(is_compiling: bool) -> Iterator[None]:
    """The user's code is told that it is being compiled, as it will be. torch's own is not."""
    functions = (torch.compiler.is_compiling, torch.compiler.is_dynamo_compiling) if is_compiling else ()
    with contextlib.ExitStack() as stack, eager_scan() if is_compiling else contextlib.nullcontext():
        for function in functions:
            stack.callback(setattr, function, "__code__", function.__code__)
            function.__code__ = _asked_by_user.__code__
        yield


@functools.lru_cache(64)
def _has_fake_kernel(text: str) -> bool:
    return FAKE_KERNEL.search(text) is not None
