"""A failed export within a worker: exports it again with other shapes, and runs it at other sizes."""

import ast
import contextlib
import time
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from compdbg.analysis.diagnose import diagnose
from compdbg.compilers.pytorch.internals import modes, trees
from compdbg.compilers.pytorch.internals.hooks import describe
from compdbg.compilers.pytorch.internals.leaves import find_leaves
from compdbg.compilers.pytorch.judge.eager_cond import eager_cond
from compdbg.compilers.pytorch.judge.evidence import Evidence
from compdbg.compilers.pytorch.judge.exports.specification import Slot, Specification
from compdbg.compilers.pytorch.judge.inputs.specimens import Specimen
from compdbg.compilers.pytorch.judge.observed import observed
from compdbg.compilers.pytorch.judge.patch import Patch
from compdbg.compilers.pytorch.judge.results import CallResults
from compdbg.compilers.pytorch.record.recorder import Recorder
from compdbg.compilers.pytorch.runner.copy import samples
from compdbg.compilers.pytorch.runner.copy.saved_call import SavedCall, as_passed, by_names
from compdbg.compilers.pytorch.runner.worker.session import Session
from compdbg.model import Run
from compdbg.model.results.fix import Counterexample
from compdbg.process import serving
from compdbg.shapes import names

LARGEST = 2048
"""A range that goes past this size is tried there, and one with no end at a few times its example."""


class FailedExport:
    def __init__(self, session: Session, number: int) -> None:
        with samples.unobserved():
            self.call: SavedCall = session.loader.call(number)
        self.declared = {size: (name, least, most) for size, name, least, most in self.call.options["dims"]}
        """The name and the bounds of the `Dim` of each size that the program wants dynamic."""
        self.sizes = {
            names.size(leaf.name, dim): size
            for leaf in find_leaves(self.call.arguments)
            if leaf.kind == "tensor"
            for dim, size in enumerate(leaf.value.shape)
        }
        """Those of the example, in the order of the graph's inputs."""
        places = (
            f"args[{at}]" if at < self.call.positional else f"kwargs[{name!r}]"
            for at, name in enumerate(self.call.arguments)
        )
        self.layout = {
            name: _layout(name, value, place)
            for (name, value), place in zip(self.call.arguments.items(), places, strict=True)
        }
        self.seconds = 0.0

    def twins(self, size: str) -> list[str]:
        """The sizes for which the program names the same `Dim`, with this one."""
        name = self.declared.get(size, (None,))[0]
        return [other for other, (its, _, _) in self.declared.items() if its == name] if name else [size]

    def export(self, specification: Specification, text: str | None = None, name: str = "helper") -> Any:
        """Runs the helper as the patched `text` has it."""
        serving.tell(None)
        tree = ast.parse(text or specification.helper(name))
        own: list[ast.stmt] = [each for each in tree.body if isinstance(each, ast.FunctionDef) and each.name == name]
        scope: dict[str, Any] = {"torch": torch}
        exec(compile(ast.Module(own, []), "<patch>", "exec"), scope)
        started = time.perf_counter()
        with modes.entered(self.call.modes):
            exported = scope[name](self.call.target, *self._inputs({}), strict=self.call.options["strict"])
        self.seconds = time.perf_counter() - started
        return exported

    def recorded(self, specification: Specification, code: Patch) -> tuple[Any, Run]:
        """The exported program or the error, and its recording, with the lines as they are without `code`."""
        recorder = Recorder()
        recorder.start()
        try:
            exported = self.export(specification)
        except Exception as error:
            exported = error
        run = observed(diagnose(recorder.stop()), code).run
        assert run is not None
        return exported, run

    def specimen(self) -> Specimen:
        call = self.call
        make = by_names(call.target, call.positional)
        return Specimen(f"{type(call.target).__name__}.forward", make, call.target, call.arguments, call.modes)

    def rejects(self, sizes: Mapping[str, int]) -> bool:
        """Whether eager mode fails at these sizes."""
        try:
            self._results(self.call.target, sizes)
        except Exception:
            return True
        return False

    def compare(self, exported: Any, sizes: Mapping[str, int]) -> Evidence:
        """Holds an exported program against eager mode, at sizes that eager mode takes."""
        serving.tell(None)
        expected = self._results(self.call.target, sizes)
        try:
            actual = self._results(exported.module(), sizes)
        except Exception as error:
            return Evidence(counterexample=Counterexample("export", "", f"it raises {describe(error)}"))

        def again(arithmetic: Any) -> CallResults:
            with arithmetic:
                return self._results(self.call.target, sizes)

        return expected.compare(actual, again)

    def edges(self, specification: Specification) -> Iterator[tuple[str, dict[str, int]]]:
        """Each end of each range, with the other sizes as in the example."""
        example = {**self.sizes, **specification.examples}
        for root, (least, most, own) in specification.roots.items():
            for value in dict.fromkeys((max(least, 1), min(4 * own + 1 if most is None else most, max(LARGEST, own)))):
                moved = {
                    size: it.scale * value + it.offset
                    for size, it in specification.sizes.items()
                    if it and it.root == root
                }
                yield f"{root} = {value}", example | moved
        for size in (size for size, it in specification.sizes.items() if it is None):
            yield f"{size} = {2 * example[size]}", example | dict.fromkeys(self.twins(size), 2 * example[size])
        yield "the example", example

    def _results(self, function: Any, sizes: Mapping[str, int]) -> CallResults:
        results, (args, kwargs) = CallResults(), self._inputs(sizes)
        torch.manual_seed(0)
        with modes.entered(self.call.modes), eager_cond() if function is self.call.target else contextlib.nullcontext():
            results.add_call("export", "the call", {}, trees.tree_leaves(function(*args, **kwargs)))
        return results

    def _inputs(self, sizes: Mapping[str, int]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """New tensors, which repeat the recorded values, so that ids and masks stay valid."""

        def resized(value: Any, slot: Any) -> Any:
            if not isinstance(slot, Slot):
                return value
            for dim, old in enumerate(value.shape):
                if (size := sizes.get(names.size(slot.name, dim), old)) != old:
                    value = value.index_select(dim, torch.arange(size, device=value.device) % old)
            return value.detach().clone()

        args, kwargs = as_passed(trees.tree_map(resized, self.call.arguments, self.layout), self.call.positional)
        return tuple(args), kwargs


def _layout(name: str, value: Any, place: str = "") -> Any:
    if isinstance(value, torch.Tensor):
        return Slot(name, value.dim(), place)
    if type(value) is dict:
        return {key: _layout(f"{name}[{key!r}]", each) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_layout(f"{name}[{at}]", each) for at, each in enumerate(value))
    return None
