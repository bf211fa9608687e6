"""Finds an input that an exported model refuses, or that a packaged one accepts although it does not fit."""

import re
import traceback
import weakref
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch

from compdbg.compilers.pytorch.facts import stacks
from compdbg.compilers.pytorch.facts.sources import place_of
from compdbg.compilers.pytorch.internals import targets
from compdbg.compilers.pytorch.internals.hooks import After, Hooks
from compdbg.compilers.pytorch.internals.trees import inputs_of_package
from compdbg.compilers.pytorch.record.compiles.compile_log import CompileLog
from compdbg.compilers.pytorch.record.misuse.compiled_objects import users_line
from compdbg.compilers.pytorch.record.misuse.package_inputs import AssumedInput, assumed_inputs
from compdbg.compilers.pytorch.record.recorder import Recorder, Watcher
from compdbg.model import Failure, Source
from compdbg.model.text import listed
from compdbg.shapes import variables

_VIEW = "the calls of exported models"
_SIZE = re.compile(r"(\w+)((?:\[[^]]*\])*)\.size\(\)\[(\d+)\]")

Comparer = Callable[[Any, Any, Mapping[int, tuple[int, ...]], list[Hooks]], str | None]
"""As `difference_by_layout`."""


class ExportedCalls(Watcher):
    def __init__(self, compare: Comparer | None = None) -> None:
        self._compare = compare
        self._packages: weakref.WeakKeyDictionary[Any, list[AssumedInput]] = weakref.WeakKeyDictionary()
        self._judged: set[Source | None] = set()
        self._exports: list[CompileLog] = []

    def started(self, recorder: Recorder) -> None:
        assert recorder.observer is not None
        self._recorder, self._observer, self._sources = recorder, recorder.observer, recorder.observer.cache.sources
        recorder.hooks.observe(targets.LOADING_PACKAGE, _VIEW, self._loads)
        recorder.hooks.observe(targets.PACKAGE_CALL, _VIEW, self._calls)

    def compile_finished(self, log: CompileLog) -> None:
        if log.backend == "export" and log.outcome == "ok":
            self._exports.append(log)

    def _loads(self, file: str, model_name: str, *args: Any, **kwargs: Any) -> After:
        def after(model: Any, error: BaseException | None) -> None:
            if error is None:
                self._packages[model] = assumed_inputs(file, model_name)

        return after

    def _calls(self, model: Any, /, *args: Any, **kwargs: Any) -> None:
        """Before it runs, since it may read beyond an input and kill the process."""
        assumed = self._packages.get(model)
        if not assumed or len(given := inputs_of_package(model, args, kwargs)) != len(assumed):
            return
        pairs = [(name, tensor, each) for (name, tensor), each in zip(given.items(), assumed, strict=True)]
        if form := next((f"`{name}` {words}." for name, it, each in pairs if (words := each.other_form(it))), None):
            self._accepts(form, "Export the model for such inputs, with a `Dim` for each size that varies.")
        elif others := [(name, it, needed) for name, it, each in pairs if (needed := each.other_strides(it))]:
            name, tensor, needed = others[0]
            says = f"`{name}` has the strides {list(tensor.stride())}, and the package reads it as {list(needed)}."
            is_plain = torch.empty_strided(tensor.shape, needed, device="meta").is_contiguous()
            how = "through `.contiguous()`" if is_plain else "in the memory format of the export's example"
            strides = {id(it): needed for _, it, needed in others}
            self._accepts(says, f"Pass it {how}.", (model, (args, kwargs), strides))

    def _accepts(self, says: str, hint: str, case: tuple[Any, Any, Any] | None = None) -> None:
        if (line := users_line(self._sources)) in self._judged:
            return
        self._judged.add(line)
        says += " A package checks its inputs only under `AOTI_RUNTIME_CHECK_INPUTS=1`."
        failure = Failure(
            "", "misuse", stage="runtime", source=line, cause="unguarded_input", detail=says, hints=(hint,)
        )
        self._recorder.set_failure(line, failure)
        if case and self._compare:
            difference = self._compare(*case, [self._recorder.hooks, self._observer.hooks])
            if difference is not None:
                wrong = replace(failure, kind="wrong_result", message=difference)
                self._recorder.set_failure(line, wrong if difference else None)

    def error_escaped(self, error: BaseException) -> None:
        walked = list(traceback.walk_tb(error.__traceback__))
        places = [place_of(frame)._replace(line=line) for frame, line in walked]
        guards = [frame for frame, _ in walked if "_guards_fn" in frame.f_code.co_names]
        guards = guards if str(error).startswith("Guard failed: ") else []
        if not guards and all(place.function != "_check_input_constraints_pre_hook" for place in places):
            return
        called, name = self._sources.at(stacks.own_place(places)), type(error).__name__
        failure = Failure(
            f"{name}: {str(error)[:600]}",
            exception=name,
            stage="guard",
            source=called,
            cause="refused_input",
            detail="An exported model takes only arguments that are laid out like those of its example.",
            hints=("Pass the same arguments as to `export`, with the same ones by keyword.",)
            if "spec" in str(error)
            else (),
        )
        self._recorder.set_failure(
            called, self._explained(failure, str(error), guards[-1].f_locals) if guards else failure
        )

    def _explained(self, failure: Failure, said: str, inputs: Mapping[str, Any]) -> Failure:
        condition = _SIZE.sub(r"\1\2.size(\3)", said.removeprefix("Guard failed: "))
        sizes = {
            f"{name}{path}.size({dim})": inputs[name].size(int(dim)) if not path and name in inputs else None
            for name, path, dim in _SIZE.findall(said)
        }
        values = [f"{name} = {size}" for name, size in sizes.items() if size is not None]
        says = f"The exported model needs `{condition}`" + (f", but the call has {listed(values)}." if values else ".")
        log = next((each for each in reversed(self._exports) if sizes and sizes.keys() <= each.example.keys()), None)
        if log is None:
            return replace(failure, detail=says)
        made = next(
            (it.source for it in log.decisions if it.source and sizes.keys() & set(variables(it.expr or 0))), None
        )
        exported = tuple(log.extras["stack"][:1])
        if made is not None and failure.source is not None:
            says += " This line made that guard as it was exported."
            return replace(failure, detail=says, source=made, related=(failure.source, *exported))
        if static := [name for name in sizes if all(name not in symbol.sources for symbol in log.symbols)]:
            says += " An export keeps each size of its example, unless `dynamic_shapes` names it."
            hint = f"Give {listed(static)} a `Dim` in the export's `dynamic_shapes`."
        else:
            hint = "Widen the range of its `Dim` in the export's `dynamic_shapes`."
        return replace(failure, detail=says, related=exported, hints=(hint,))
