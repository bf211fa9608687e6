"""The jobs by which workers run a whole program again. No file is edited: its modules are given their patched text."""

import ast
import asyncio
import contextlib
import importlib.machinery
import inspect
import os
import pickle
import random
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from compdbg.analysis.diagnose import diagnose
from compdbg.compilers.pytorch.check.arithmetic import Arithmetic, Noisy, Wide
from compdbg.compilers.pytorch.facts.error_chains import chain_of
from compdbg.compilers.pytorch.judge.observed import observed
from compdbg.compilers.pytorch.judge.patch import Patch
from compdbg.compilers.pytorch.judge.results import CallResults
from compdbg.compilers.pytorch.judge.sites import Passing
from compdbg.compilers.pytorch.judge.trials import surveys
from compdbg.compilers.pytorch.judge.trials.eager_run import EagerRun, Variables
from compdbg.compilers.pytorch.judge.trials.reruns import WITHIN, Rerun, WholeProgram
from compdbg.compilers.pytorch.record.access.hooks import describe
from compdbg.compilers.pytorch.record.access.options import compile_keywords
from compdbg.compilers.pytorch.record.calls.call_log import KeptCall
from compdbg.compilers.pytorch.record.calls.observer import LiveCall
from compdbg.compilers.pytorch.record.recorder import Recorder, Watcher
from compdbg.compilers.pytorch.replay.program.keeper import checkers
from compdbg.compilers.pytorch.replay.program.local_code import show_as
from compdbg.compilers.pytorch.replay.script_job import run_as_main
from compdbg.process import confinement, serving

FIRST_CALLS = 32
"""Of each function, the results of these are compared, and then those of the 64th, the 128th and so on."""
MAX_BYTES = 256 << 20


def run(
    session: None, whole: WholeProgram, patch: Patch, arithmetic: int | None, check: bool, ops: Sequence[str] = ()
) -> Rerun:
    """With no `arithmetic` it compiles. With 0 it runs eagerly, and with a larger number in another arithmetic too."""
    texts = {**whole.texts, **{each.name: each.new for each in patch}}
    _serve(texts)
    os.chdir(whole.folder)
    os.environ[WITHIN] = "1"
    _seed()
    if arithmetic is not None:
        torch.compiler.set_stance("force_eager")
    watch = _Watch(arithmetic, surveys.decomposable(ops), list(texts) if arithmetic == 0 else [])
    recorder = Recorder(watchers=[watch, *checkers(check)])
    if whole.script is not None:
        recorder.start()
        path = os.path.join(os.getcwd(), whole.script.target)
        run_as_main(whole.script, texts.get(path) or texts.get(os.path.abspath(path)))
        errors = [each for each in [getattr(sys, "last_value", None)] if each is not None]
    else:
        errors = list(_run_cells(whole, texts, recorder))
    for error in errors:
        recorder.error_escaped(error)
    found = diagnose(recorder.stop())
    ended = errors and (confinement.obstacle(chain_of(errors[-1]).errors) or describe(errors[-1]))
    return Rerun(observed(found, patch), pickle.dumps(watch.finish()), ended or None, watch.surveys)


def compare(session: None, actual: bytes, eager: Sequence[bytes | None]) -> tuple[str | None, int]:
    """How a run's results differ from eager mode's, and how many were compared. `eager` has one for each arithmetic."""
    (got, called), (expected, functions) = pickle.loads(actual), pickle.loads(eager[0] or b"")
    # A patch may compile other functions than the program did.
    gone = [f" of `{name}`" for name in functions if name not in called]
    expected.optional.update(name for name in expected.values if any(each in name for each in gone))
    others = iter(eager[1:])

    def again(arithmetic: Arithmetic) -> CallResults:
        """The runs come in the order in which they are asked for, and one that failed keeps its place."""
        if (pickled := next(others, None)) is None:
            raise RuntimeError("the program failed in this arithmetic, or was not run in it")
        results: CallResults = pickle.loads(pickled)[0]
        return results

    return expected.objection_to(got, again), len(expected.subjects(got))


def _serve(texts: Mapping[str, str]) -> None:
    loader: Any = importlib.machinery.SourceFileLoader
    from_disk = loader.get_code

    def get_code(self: Any, name: str) -> Any:
        path = self.get_filename(name)
        return compile(texts[path], path, "exec", dont_inherit=True) if path in texts else from_disk(self, name)

    loader.get_code = get_code
    for file, text in texts.items():
        show_as(file, text)


def _seed() -> None:
    """Each run draws the same numbers, compiled or not."""
    torch._inductor.config.fallback_random = True
    torch.manual_seed(0)
    random.seed(0)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(0)


def _run_cells(whole: WholeProgram, texts: Mapping[str, str], recorder: Recorder) -> Iterator[BaseException]:
    """As in the notebook, a cell that fails does not stop the next. Gives the error of the last one."""
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    main = sys.modules["__main__"]
    shell: Any = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}), user_module=main)
    shell.extension_manager.loaded.add("compdbg")
    shell.register_magic_function(lambda line: None, "line", "compdbg")
    for label in whole.cells:
        serving.tell(None)
        if label == whole.recorded_from:
            recorder.start()
        try:
            code = compile(texts[label], label, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
            if inspect.iscoroutine(started := eval(code, vars(main))):  # The user's own cell.
                asyncio.run(started)
        except SystemExit:
            continue
        except Exception as error:
            yield from [error] if label == whole.cells[-1] else []


class _Watch(Watcher):
    """Keeps what each compiled function gives, and what the cures need to know of its calls."""

    def __init__(self, arithmetic: int | None, decomposable: frozenset[str], files: Sequence[str]) -> None:
        self.surveys: dict[str, EagerRun] = {}
        self._arithmetic: Arithmetic | None = (Wide() if arithmetic == 1 else Noisy(arithmetic)) if arithmetic else None
        self._decomposable, self._files = decomposable, files
        self._variables: Variables = {}
        self._results = CallResults()
        self._counts: Counter[str] = Counter()
        self._last: dict[str, tuple[Any, dict[str, Any]]] = {}
        self._within = contextlib.ExitStack()

    def started(self, recorder: Recorder) -> None:
        self._calls = recorder.calls

    def call_started(self, number: int, call: LiveCall) -> None:
        serving.tell(None)
        if self._arithmetic:
            self._within.enter_context(self._arithmetic)
        if self._files and self._counts[self._calls.function_of(call).name] < 2:
            self._within.enter_context(surveys.variables_seen(self._files, self._variables))

    def call_finished(self, number: int, kept: KeptCall | None, call: LiveCall) -> None:
        self._within.close()
        name, given = self._calls.function_of(call).name, call.entry.bind(call.args, call.kwargs)
        count = self._counts[name] = self._counts[name] + 1
        if name not in self.surveys:
            options, blocks = surveys.plain_options(compile_keywords(call.context)), surveys.blocks_in(call.target)
            self.surveys[name] = EagerRun({}, options, self._variables, {}, None, blocks, self._decomposable)
        if kept is not None and kept.number == number:
            names, survey = tuple(given)[: len(call.args) + len(call.kwargs)], self.surveys[name]
            passing = Passing(names[: len(call.args)], names[len(call.args) :])
            self.surveys[name] = replace(survey, passing={**survey.passing, number: passing})
        tensors = {key: each for key, each in given.items() if not isinstance(each, int | float)}
        self._last[name] = call.target, tensors
        if call.error is None and call.wrapper and (count <= FIRST_CALLS or count.bit_count() == 1):
            values = self._results.values.values()
            if (
                sum(each.nbytes for each in values if type(each) is torch.Tensor and each.layout is torch.strided)
                < MAX_BYTES
            ):
                self._results.add_call(f"call {count} of `{name}`", tensors, call.wrapper.f_locals["result"])

    def finish(self) -> tuple[CallResults, list[str]]:
        """With the state in which the program ended, which shows its gradients and its optimizer's steps."""
        for name, (target, arguments) in self._last.items():
            self._results.add_state(target, f"of `{name}` at the end")
            self._results.add_call(f"the end of `{name}`", arguments, None)
        return self._results, list(self._last)
