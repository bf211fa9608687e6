"""Finds an input that a packaged model accepts although it does not fit, and a result that its original lacks."""

import itertools
import os
import weakref
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import torch

from compdbg.compilers.pytorch.internals import targets
from compdbg.compilers.pytorch.internals.hooks import After, Hooks
from compdbg.compilers.pytorch.internals.tensors import version_of
from compdbg.compilers.pytorch.internals.trees import inputs_of_package
from compdbg.compilers.pytorch.record.compiles.compile_log import CompileLog
from compdbg.compilers.pytorch.record.misuse.compiled_objects import users_line
from compdbg.compilers.pytorch.record.misuse.package_inputs import AssumedInput, assumed_inputs
from compdbg.compilers.pytorch.record.recorder import Recorder, Watcher
from compdbg.model import Failure, Source

MAX_COMPARED = 16
"""Of the calls that one line makes."""
_VIEW = "the calls of packaged models"
_OTHER_RESULT = (
    "The package and the module that was exported give other results. A package keeps the Python values and the "
    "branches that export saw, and its kernels are Inductor's."
)


class Checks(Protocol):
    """As `check.promises.packages`."""

    def difference_by_layout(
        self, model: Any, arguments: Any, strides: Mapping[int, tuple[int, ...]], hooks: list[Hooks]
    ) -> str | None: ...

    def difference_from(self, original: Any, model: Any, arguments: Any, hooks: list[Hooks]) -> str | None: ...


class _Original(NamedTuple):
    module: weakref.ref[Any]
    state: list[object]

    @classmethod
    def of(cls, module: Any) -> "_Original":
        tensors = itertools.chain(torch.nn.Module.parameters(module), torch.nn.Module.buffers(module))
        return cls(weakref.ref(module), [module.training, *((id(each), version_of(each)) for each in tensors)])

    def unchanged(self) -> Any:
        """The module, unless it has since been trained, or put into the other mode."""
        module = self.module()
        return module if module is not None and self.of(module).state == self.state else None


class PackageCalls(Watcher):
    def __init__(self, checks: Checks | None = None) -> None:
        """Without `checks`, no result is compared."""
        self._checks = checks
        self._inputs: weakref.WeakKeyDictionary[Any, list[AssumedInput]] = weakref.WeakKeyDictionary()
        self._originals: weakref.WeakKeyDictionary[Any, _Original] = weakref.WeakKeyDictionary()
        """Of exported programs, and of loaded packages."""
        self._files: dict[str, _Original | None] = {}
        self._judged: Counter[Source | None] = Counter()

    def started(self, recorder: Recorder) -> None:
        assert recorder.observer is not None
        self._recorder, self._sources = recorder, recorder.observer.cache.sources
        self._hooks = [recorder.hooks, recorder.observer.hooks]
        recorder.hooks.observe(targets.LOADING_PACKAGE, _VIEW, self._loads)
        recorder.hooks.observe(targets.PACKAGE_CALL, _VIEW, self._calls)
        if self._checks:
            recorder.hooks.observe(targets.PACKAGING, _VIEW, self._packages)

    def compile_finished(self, log: CompileLog) -> None:
        if self._checks and log.exported is not None and log.exported.program is not None:
            self._originals[log.exported.program] = _Original.of(log.exported.module)

    def _packages(self, exported_program: Any, *args: Any, **kwargs: Any) -> After:
        def after(path: Any, error: BaseException | None) -> None:
            if isinstance(path, str):
                self._files[os.path.realpath(path)] = self._originals.get(exported_program)

        return after

    def _loads(self, file: str, model_name: str, *args: Any, **kwargs: Any) -> After:
        def after(model: Any, error: BaseException | None) -> None:
            if error is None:
                self._inputs[model] = assumed_inputs(file, model_name)
                if original := self._files.get(os.path.realpath(file)):
                    self._originals[model] = original

        return after

    def _calls(self, model: Any, /, *args: Any, **kwargs: Any) -> None:
        """Before it runs, since it may read beyond an input and kill the process."""
        assumed, original = self._inputs.get(model, []), self._originals.get(model)
        misfit, strides = _misfit(inputs_of_package(model, args, kwargs), assumed) if assumed else (None, {})
        if not (misfit or original) or self._judged[line := users_line(self._sources)] >= MAX_COMPARED:
            return
        self._judged[line] += MAX_COMPARED if misfit else 1
        if misfit:
            self._recorder.set_failure(line, misfit := replace(misfit, source=line))
        difference = None
        if self._checks and strides:
            difference = self._checks.difference_by_layout(model, (args, kwargs), strides, self._hooks)
        elif self._checks and original and (module := original.unchanged()) is not None:
            difference = self._checks.difference_from(module, model, (args, kwargs), self._hooks)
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
