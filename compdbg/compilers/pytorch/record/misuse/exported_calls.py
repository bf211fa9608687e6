"""Finds an input that an exported model refuses."""

import re
import traceback
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from compdbg.compilers.pytorch.facts import stacks
from compdbg.compilers.pytorch.facts.sources import place_of
from compdbg.compilers.pytorch.record.compiles.compile_log import CompileLog
from compdbg.compilers.pytorch.record.compiles.export_guards import take_program
from compdbg.compilers.pytorch.record.recorder import Recorder, Watcher
from compdbg.model import Failure
from compdbg.model.text import listed
from compdbg.shapes import variables

_SIZE = re.compile(r"(\w+)((?:\[[^]]*\])*)\.size\(\)\[(\d+)\]")


class ExportedCalls(Watcher):
    def __init__(self) -> None:
        self._exports: list[CompileLog] = []

    def started(self, recorder: Recorder) -> None:
        assert recorder.observer is not None
        self._recorder, self._sources = recorder, recorder.observer.cache.sources

    def compile_finished(self, log: CompileLog) -> None:
        if log.outcome == "ok" and log.exported is not None:
            take_program(log, log.exported)
            # A loaded program does not tell why it has a guard.
            self._exports += [log] if log.exported.module is not None else []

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
        if small := [name for name in sizes if log.example[name] in (0, 1)]:
            says += " An export takes a size of 0 or 1 in its example for a constant."
            hint = f"Export with an example in which {listed(small)} is 2 or more, and with a `Dim` for that."
        elif static := [name for name in sizes if all(name not in symbol.sources for symbol in log.symbols)]:
            says += " An export keeps each size of its example, unless `dynamic_shapes` names it."
            hint = f"Give {listed(static)} a `Dim` in the export's `dynamic_shapes`."
        else:
            hint = "Widen the range of its `Dim` in the export's `dynamic_shapes`."
        return replace(failure, detail=says, related=exported, hints=(hint,))
