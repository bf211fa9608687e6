"""Finds the models that can be compiled by themselves, where the code round them cannot."""

import ast
from collections.abc import Iterable, Iterator, Sequence

from compdbg.compilers.pytorch.fix.case import Case
from compdbg.compilers.pytorch.fix.source import SourceFile
from compdbg.compilers.pytorch.judge.statements import Function
from compdbg.compilers.pytorch.judge.trials.eager_run import ModulePart
from compdbg.model import Source

_MAX_MODELS = 3
"""Such as two encoders and a decoder. More are a model's own layers."""
_MAX_CHOICES = 3


def choices_among(case: Case, outermost: Sequence[ModulePart]) -> Iterator[list[ModulePart]]:
    """The outermost parts that lead to no break, and then those within them. Only a trial shows which have none."""
    stops = avoided(case)

    def is_clear(part: ModulePart) -> bool:
        is_own = any(source.file == part.file and source.line in part.lines for source in stops)
        return not is_own and all(map(is_clear, part.children))

    def chosen(parts: Iterable[ModulePart]) -> Iterator[ModulePart]:
        for part in parts:
            has_run = any((part.file, line) in case.survey.variables for line in part.lines)
            # One of torch's layers has nothing to fuse.
            if (bool(part.children) if part.is_torchs else has_run) and is_clear(part):
                yield part
            else:
                yield from chosen(part.children)

    parts = list(chosen(outermost))
    for _ in range(_MAX_CHOICES):
        if not 0 < len(models := _heavy(parts)) <= _MAX_MODELS:
            return
        yield models
        parts = list(chosen(child for model in models for child in model.children))


def named_in(case: Case, file: SourceFile, step: Function) -> list[ModulePart]:
    """The modules that a step or its object's other methods call, or else hand on."""
    owner = next(file.ancestors(step))
    code = ast.walk(owner if isinstance(owner, ast.ClassDef) else step)
    calls = [node for node in code if isinstance(node, ast.Call)]

    def parts_among(nodes: Iterable[ast.expr]) -> dict[str, ModulePart]:
        seen = (case.survey.variables.get((file.name, it.lineno), {}).get(ast.unparse(it), ()) for it in nodes)
        return {held.part.path: held.part for kinds in seen for held in kinds if held.part and held.part.weights}

    found = parts_among(call.func for call in calls) or parts_among(it for call in calls for it in call.args)
    return [part for path, part in found.items() if not any(path.startswith(f"{other}.") for other in found)]


def _heavy(parts: Sequence[ModulePart]) -> list[ModulePart]:
    return [part for part in parts if part.weights and 4 * part.weights >= max(it.weights for it in parts)]


def avoided(case: Case) -> list[Source]:
    """The lines that lead to the finding, or to any break. Each function on the way to one is compiled by itself."""
    breaks = [it for it in case.run.findings if it.is_unexpected_break]
    frames = (case.run.compile_by_id[id] for it in breaks for id in it.compiles)
    calls = [source for frame in frames if frame.parent for source in frame.stack]
    return [*calls, *(source for it in (case.finding, *breaks) for source in (*it.callers, it.source) if source)]
