"""Finds an input that a packaged model accepts although it does not fit, and an exported one's wrong result."""

import functools
import weakref
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Protocol

import torch

from compdbg.compilers.pytorch.internals import targets
from compdbg.compilers.pytorch.internals.hooks import After, Hooks
from compdbg.compilers.pytorch.internals.leaves import tensors_in
from compdbg.compilers.pytorch.internals.trees import inputs_of_package
from compdbg.compilers.pytorch.record.compiles.compile_log import CompileLog
from compdbg.compilers.pytorch.record.misuse.compiled_objects import users_line
from compdbg.compilers.pytorch.record.misuse.originals import Originals
from compdbg.compilers.pytorch.record.misuse.package_inputs import AssumedInput, assumed_inputs
from compdbg.compilers.pytorch.record.recorder import Recorder, Watcher
from compdbg.model import Failure, Source

MAX_COMPARED = 16
"""Of the calls that one line makes."""
_VIEW = "the calls of exported models"
_OTHER_RESULT = (
    "The exported model and its original give other results. An export keeps the Python values and the branches that "
    "it saw, and takes a dynamic size never to be 1."
)


class Checks(Protocol):
    """As `check.promises.packages`."""

    def difference_by_layout(
        self, model: Any, arguments: Any, strides: Mapping[int, tuple[int, ...]], hooks: list[Hooks]
    ) -> str | None: ...

    def difference_from(self, original: Any, model: Any, arguments: Any, hooks: list[Hooks]) -> str | None: ...


class ExportedResults(Watcher):
    def __init__(self, checks: Checks | None = None) -> None:
        """Without `checks`, no result is compared."""
        self._checks = checks
        self._inputs: weakref.WeakKeyDictionary[Any, list[AssumedInput]] = weakref.WeakKeyDictionary()
        self._originals: Originals | None = None
        self._judged: Counter[Source | None] = Counter()

    def started(self, recorder: Recorder) -> None:
        assert recorder.observer is not None
        self._recorder, self._observer, self._sources = recorder, recorder.observer, recorder.observer.cache.sources
        self._hooks = [recorder.hooks, recorder.observer.hooks]
        recorder.hooks.observe(targets.LOADING_PACKAGE, _VIEW, self._loads)
        recorder.hooks.observe(targets.PACKAGE_CALL, _VIEW, self._calls)
        if self._checks:
            watch = functools.partial(recorder.hooks.observe, targets.GRAPH_MODULE_CALL, _VIEW, self._runs_graph)
            self._originals = Originals(recorder.hooks, watch)

    def compile_finished(self, log: CompileLog) -> None:
        if (
            self._originals
            and log.exported is not None
            and log.exported.program is not None
            and log.exported.module is not None
        ):
            self._originals.add(log.exported.program, log.exported.module)

    def _loads(self, file: str, model_name: str, *args: Any, **kwargs: Any) -> After:
        def after(model: Any, error: BaseException | None) -> None:
            if error is None:
                self._inputs[model] = assumed_inputs(file, model_name)

        return after

    def _runs_graph(self, call: Any, model: Any, /, *args: Any, **kwargs: Any) -> None:
        is_traced = self._observer.thread.compiling is not None or torch.compiler.is_compiling()
        if not is_traced and all(type(it) in (torch.Tensor, torch.nn.Parameter) for it in tensors_in((args, kwargs))):
            self._calls(model, *args, **kwargs)

    def _calls(self, model: Any, /, *args: Any, **kwargs: Any) -> None:
        """Before it runs, since it may read beyond an input and kill the process."""
        if self._judged[line := users_line(self._sources)] >= MAX_COMPARED:
            return
        assumed, original = self._inputs.get(model, []), self._originals.of(model) if self._originals else None
        misfit, strides = _misfit(inputs_of_package(model, args, kwargs), assumed) if assumed else (None, {})
        if misfit is None and original is None:
            return
        self._judged[line] += MAX_COMPARED if misfit else 1
        if misfit:
            self._recorder.set_failure(line, misfit := replace(misfit, source=line))
        difference = None
        if self._checks and strides:
            difference = self._checks.difference_by_layout(model, (args, kwargs), strides, self._hooks)
        elif self._checks and original is not None:
            difference = self._checks.difference_from(original, model, (args, kwargs), self._hooks)
            self._recorder.compared = (self._recorder.compared or 0) + (difference is not None)
        if difference:
            found = misfit or Failure("", source=line, detail=_OTHER_RESULT, hints=())
            self._recorder.set_failure(line, replace(found, kind="wrong_result", message=difference))
            self._judged[line] = MAX_COMPARED
        elif difference is not None and strides:
            self._recorder.set_failure(line, None)


def _misfit(given: dict[str, Any], assumed: list[AssumedInput]) -> tuple[Failure | None, dict[int, tuple[int, ...]]]:
    """If only strides differ, also those that the package needs, by the identity of each tensor."""
    if len(given) != len(assumed):
        return None, {}
    pairs = [(name, it, each) for (name, it), each in zip(given.items(), assumed, strict=True)]
    if form := next((f"`{name}` {words}." for name, it, each in pairs if (words := each.other_form(it))), None):
        return _accepted(form, "Export the model for such inputs, with a `Dim` for each size that varies."), {}
    if not (others := [(name, it, needed) for name, it, each in pairs if (needed := each.other_strides(it))]):
        return None, {}
    name, tensor, needed = others[0]
    says = f"`{name}` has the strides {list(tensor.stride())}, and the package reads it as {list(needed)}."
    is_plain = torch.empty_strided(tensor.shape, needed, device="meta").is_contiguous()
    how = "through `.contiguous()`" if is_plain else "in the memory format of the export's example"
    return _accepted(says, f"Pass it {how}."), {id(it): needed for _, it, needed in others}


def _accepted(says: str, hint: str) -> Failure:
    says += " A package checks its inputs only under `AOTI_RUNTIME_CHECK_INPUTS=1`."
    return Failure("", "misuse", stage="runtime", cause="unguarded_input", detail=says, hints=(hint,))
