"""Goes along with a whole program that runs again, and keeps what its compiled calls and their units do."""

import builtins
import contextlib
import functools
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from compdbg.compilers.pytorch.check.arithmetic import Arithmetic
from compdbg.compilers.pytorch.check.copies import Uncomparable
from compdbg.compilers.pytorch.internals import modes
from compdbg.compilers.pytorch.internals.leaves import ends_of
from compdbg.compilers.pytorch.internals.options import compile_keywords
from compdbg.compilers.pytorch.judge.inputs.specimens import Specimen
from compdbg.compilers.pytorch.judge.patch import Lines
from compdbg.compilers.pytorch.judge.results import CallResults
from compdbg.compilers.pytorch.judge.sites import Passing
from compdbg.compilers.pytorch.judge.trials import surveys, units
from compdbg.compilers.pytorch.judge.trials.eager_run import EagerRun, Variables
from compdbg.compilers.pytorch.record.calls.call_log import KeptCall
from compdbg.compilers.pytorch.record.calls.entries import Entry, entry_of
from compdbg.compilers.pytorch.record.calls.observer import LiveCall
from compdbg.compilers.pytorch.record.recorder import Recorder, Watcher
from compdbg.compilers.pytorch.runner.copy.saved_call import by_names
from compdbg.compilers.pytorch.runner.worker import timing

FIRST_CALLS = 32
"""Of each function, the results of these are compared, and then those of the 64th, the 128th and so on."""
MAX_BYTES = 256 << 20
MAX_SPECIMENS = 8

Call = Callable[[dict[str, Any]], Any]
Finish = Callable[[Any], None]
"""Takes the result of a call."""


class ProgramWatch(Watcher):
    """A compiled call counts by itself only where no unit is round it."""

    def __init__(self, arithmetic: Arithmetic | None = None, wanted: Collection[str] | None = ()) -> None:
        """It makes specimens of the `wanted` calls. With None it chooses: the first two, and one in each mode."""
        self.specimens: dict[str, Specimen] = {}
        self.unkept: str | None = None
        """Why a call that was wanted is not among them."""
        self._repeats: dict[str, Callable[[], _Repeat]] = {}
        self._can_repeat = True
        self._arithmetic, self._wanted = arithmetic, wanted
        self._results = CallResults()
        self._counts: Counter[str] = Counter()
        self._modes: set[tuple[str, bool]] = set()
        self._last: dict[str, tuple[Any, dict[str, Any]]] = {}
        self._open: list[Finish] = []
        self._in_unit, self._is_on = False, False
        self._returned: list[Any] = []
        self._within = contextlib.ExitStack()
        vars(builtins).update({units.PREFIX + name: getattr(self, name) for name in units.MARKS})

    def started(self, recorder: Recorder) -> None:
        self._calls, self._is_on = recorder.calls, True

    def stopped(self) -> None:
        self._is_on = False

    def call_started(self, number: int, call: LiveCall) -> None:
        if call.wrapper and not self._in_unit:
            name, compiled = self._calls.function_of(call).name, call.context(call.wrapper.f_locals["fn"])
            make, given = _called_with(compiled, call.entry, call.args, call.kwargs)
            self._open.append(self._begin(name, f"of `{name}`", make, call.target, given))
        if self._arithmetic:
            self._within.enter_context(self._arithmetic)

    def call_finished(self, number: int, kept: KeptCall | None, call: LiveCall) -> None:
        self._within.close()
        if call.wrapper and not self._in_unit and self._open:
            finish = self._open.pop()
            if call.error is None:
                finish(call.wrapper.f_locals["result"])

    def expression(self, label: str, function: Callable[..., Any], given: dict[str, Any], extras: Sequence[str]) -> Any:
        if torch.compiler.is_dynamo_compiling() or self._in_unit or not self._is_on:
            return function(*given.values())
        with self._unit(self._begin_at(label, function, given, extras)) as results:
            results.append(function(*given.values()))
        return results[0]

    def region(self, label: str, function: Callable[..., Any], inputs: Sequence[str], outputs: Sequence[str]) -> Any:
        if torch.compiler.is_dynamo_compiling() or self._in_unit or not self._is_on:
            return contextlib.nullcontext()
        return self._region(sys._getframe(1), label, function, inputs, outputs)

    @contextlib.contextmanager
    def _region(
        self, frame: Any, label: str, function: Any, inputs: Sequence[str], outputs: Sequence[str]
    ) -> Iterator[None]:
        scope, self._returned = {**vars(builtins), **frame.f_globals, **frame.f_locals}, []
        given = {name: scope.get(name) for name in inputs}
        with self._unit(self._begin_at(label, function, given, inputs)) as results:
            yield
            results.append(self._returned[0] if self._returned else self.kept(frame.f_locals, outputs))
        self._can_repeat = False

    def function(self, name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
        """Decorates a function that a patch leaves to eager mode. Its calls count as when it was compiled."""

        def decorated(plain: Any) -> Callable[..., Any]:
            @functools.wraps(plain)
            def watched(*args: Any, **kwargs: Any) -> Any:
                if torch.compiler.is_dynamo_compiling() or self._in_unit or self._open or not self._is_on:
                    return plain(*args, **kwargs)
                is_method = "." in name
                target, own = (plain.__get__(args[0]), args[1:]) if is_method else (plain, args)
                make, given = _called_with(target, entry_of(target), own, kwargs)
                with self._unit(self._begin(name, f"of `{name}`", make, target, given)) as results:
                    results.append(plain(*args, **kwargs))
                return results[0]

            return watched

        return decorated

    def returned(self, value: Any) -> Any:
        if not torch.compiler.is_dynamo_compiling():
            self._returned = [value]
        return value

    @staticmethod
    def kept(variables: Mapping[str, Any], outputs: Sequence[str]) -> dict[str, Any]:
        return {name: variables[name] for name in outputs if name in variables}

    def _begin_at(self, label: str, function: Any, given: dict[str, Any], bystanders: Sequence[str]) -> Finish:
        return self._begin(
            label, f"at {label}", lambda arguments: function(*arguments.values()), function, given, bystanders
        )

    @contextlib.contextmanager
    def _unit(self, finish: Finish) -> Iterator[list[Any]]:
        results: list[Any] = []
        self._in_unit = True
        try:
            yield results
        finally:
            self._in_unit = False
        finish(results[0])

    def _begin(
        self, name: str, where: str, call: Call, target: Any, given: dict[str, Any], bystanders: Sequence[str] = ()
    ) -> Finish:
        count = self._counts[name] = self._counts[name] + 1
        words, ambient = f"call {count} {where}", modes.current_modes()
        is_new = count <= 2 or (name, ambient.grad_enabled) not in self._modes
        self._modes.add((name, ambient.grad_enabled))
        room = MAX_SPECIMENS if count > 1 else 4 * MAX_SPECIMENS
        if (is_new and len(self.specimens) < room) if self._wanted is None else words in self._wanted:
            try:
                self.specimens[words] = Specimen(name, call, target, given, ambient, bystanders=bystanders)
            except Uncomparable as reason:
                self.unkept = self.unkept or (
                    f"{words} could not be made again, because {reason}" if count == 1 else None
                )

        def finish(result: Any) -> None:
            if specimen := self.specimens.get(words):
                _watch_backward(specimen, result)
            # The cures may pass a number as a tensor.
            held = {key: value for key, value in given.items() if not isinstance(value, int | float)}
            self._last[name] = (target, held)
            self._repeats[name] = lambda: _Repeat(call, given, ambient)
            if (count <= FIRST_CALLS or count.bit_count() == 1) and self._results.size < MAX_BYTES:
                self._results.add_call(name, words, held, result)

        return finish

    def repeats(self) -> Iterator["_Repeat"]:
        """They make the last call of each function or unit again."""
        if not (self._can_repeat and self._repeats):
            raise RuntimeError("the program's calls cannot be made again by themselves")
        yield from (repeat() for repeat in self._repeats.values())

    def results(self) -> CallResults:
        """With the state in which the program ended, which shows its gradients and its optimizer's steps."""
        for name, (target, arguments) in self._last.items():
            self._results.add_state(name, {"self": target, **arguments}, f"of `{name}` at the end")
        return self._results


def _called_with(
    callee: Callable[..., Any], entry: Entry, args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> tuple[Call, dict[str, Any]]:
    """A way to make a call again with other arguments, and its own by their names."""
    return by_names(callee, len(args)), dict(list(entry.bind(args, kwargs).items())[: len(args) + len(kwargs)])


def _watch_backward(specimen: Specimen, result: Any) -> None:
    used = specimen.used = set[str]()

    def note(path: str, gradient: Any) -> None:
        specimen.backward = True
        used.add(path)

    for path, end, *_ in ends_of(result):
        if isinstance(end, torch.Tensor) and end.grad_fn is not None:
            end.register_hook(functools.partial(note, path))


class _Repeat:
    """Like a `timing.Runner`, for a call of a program that has ended."""

    def __init__(self, call: Call, arguments: dict[str, Any], ambient: modes.Modes) -> None:
        self._call, self._arguments, self._modes = call, arguments, replace(ambient, stance="fail_on_recompile")
        self.seconds(timing.WARM_UP_CALLS)

    def seconds(self, calls: int) -> float:
        with modes.entered(self._modes):
            started = timing.clock()
            for _ in range(calls):
                self._call(self._arguments)
            return (timing.clock() - started) / calls


class SurveyWatch(Watcher):
    """Keeps what the cures need to know of each function's calls."""

    def __init__(self, decomposable: frozenset[str], files: Sequence[str], compiling: Collection[int]) -> None:
        """It looks into each function's first two calls, and into those that compiled, which may reach other lines."""
        self.surveys: dict[str, EagerRun] = {}
        self._decomposable, self._files, self._compiling = decomposable, files, compiling
        self._variables: Variables = {}
        self._ran: dict[str, list[Lines]] = {}
        """For each function, the lines of the calls that were looked into."""
        self._within = contextlib.ExitStack()

    def started(self, recorder: Recorder) -> None:
        self._calls = recorder.calls

    def call_started(self, number: int, call: LiveCall) -> None:
        ran = self._ran.setdefault(self._calls.function_of(call).name, [])
        if len(ran) < 2 or number in self._compiling:
            ran.append(self._within.enter_context(surveys.variables_seen(self._files, self._variables)))

    def call_finished(self, number: int, kept: KeptCall | None, call: LiveCall) -> None:
        self._within.close()
        name, given = self._calls.function_of(call).name, call.entry.bind(call.args, call.kwargs)
        if name not in self.surveys:
            found = surveys.of_target(call.target, compile_keywords(call.context), self._variables)
            variable = surveys.known_as(call.target, self._files)
            self.surveys[name] = replace(found, decomposable=self._decomposable, known_as=variable)
        elif len(ran := self._ran.get(name, ())) == 2:
            self.surveys[name] = replace(self.surveys[name], first_call_only=surveys.first_call_only(ran))
        if kept is not None and kept.number == number:
            names, survey = tuple(given)[: len(call.args) + len(call.kwargs)], self.surveys[name]
            passing = Passing(names[: len(call.args)], names[len(call.args) :])
            self.surveys[name] = replace(survey, passing={**survey.passing, number: passing})
