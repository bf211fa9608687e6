"""Cures the lines that stop an export, one after the other, and then writes the shapes into the user's text."""

import ast
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from compdbg.compilers.pytorch.facts import causes
from compdbg.compilers.pytorch.fix.case import Case
from compdbg.compilers.pytorch.fix.change import Change, Loss
from compdbg.compilers.pytorch.fix.cures.branches import with_cond
from compdbg.compilers.pytorch.fix.cures.candidates import FOR_BRANCHES, Candidate
from compdbg.compilers.pytorch.fix.cures.loops.cures import mapped, scanned
from compdbg.compilers.pytorch.fix.edits import patched
from compdbg.compilers.pytorch.fix.exports import rewrites
from compdbg.compilers.pytorch.fix.source import SourceFile
from compdbg.compilers.pytorch.judge.exports.specification import Specification
from compdbg.compilers.pytorch.judge.exports.trials import Exports, Halves
from compdbg.compilers.pytorch.judge.trials.trials import UntriableError
from compdbg.model import Finding
from compdbg.model.text import listed

if TYPE_CHECKING:
    from compdbg.compilers.pytorch.fix.exports.sizes import Exportable

MAX_EDITS = 20
"""Of those that are tried, whether or not they stay."""

_JOB = "compdbg.compilers.pytorch.fix.exports.sizes:specifications"


class ExportCures:
    def __init__(self, exports: Exports) -> None:
        self._exports = exports
        self._candidates: list[Candidate] = []
        self._tried = 0

    def __call__(self, case: Case) -> list[Candidate]:
        if not self._candidates:
            code, found = self._edited(case, Change(), self._exports.ask(_JOB, ()))
            self._candidates = [Candidate.of(change) for change in self._changes(case, code, found)]
        return self._candidates

    def _edited(self, case: Case, code: Change, found: "Exportable") -> tuple[Change, "Exportable"]:
        """An edit stays if it takes the export past its line, unless nothing exports in the end."""
        dead_ends = []
        for obstacle, change in _edits(case, found):
            if code.includes(change) or self._tried >= MAX_EDITS:
                continue
            self._tried += 1
            self._exports.options.tell(f"Exporting with this edit: {change.summary}")
            after: Exportable = self._exports.ask(_JOB, patched(case.texts, (code + change).edits))
            if all((it.source, it.exception) != (obstacle.source, obstacle.exception) for it in after.obstacles):
                if (end := self._edited(case, code + change, after))[1].specifications:
                    return end
                dead_ends.append(end)
        return dead_ends[0] if dead_ends and not found.specifications else (code, found)

    def _changes(self, case: Case, code: Change, found: "Exportable") -> Iterator[Change]:
        exports, edited = self._exports, patched(case.texts, code.edits)
        if not found.specifications:
            tried = f" That is after this edit, which was tried: {code.summary}." if edited else ""
            raise UntriableError(found.why_none + tried)
        if edited and exports.runs_again:
            exports.expect(edited, Halves(edited, found.specifications[0][0], None))
            yield code
        place = next(iter(exports.compile.stack), None)
        file = SourceFile(place.file, case.texts.get(place.file, "")) if place else SourceFile("", "")
        call = _export_at(file, place.line if place else 0, exports.is_direct)
        if isinstance(call, str):
            if not (edited and exports.runs_again):
                raise UntriableError(call)
            return
        name = file.fresh_name("export_dynamic" if exports.is_direct else "dynamic_sizes")
        for specification, pinned in found.specifications:
            if (change := code + self._with_shapes(file, call, name, specification, pinned)).whole:
                exports.expect(patched(case.texts, change.edits), Halves(edited, specification, (file.name, name)))
                yield change

    def _with_shapes(
        self, file: SourceFile, call: ast.Call, name: str, specification: Specification, pinned: list[str]
    ) -> Change:
        if self._exports.is_direct:
            change = file.with_helper(call, specification.helper(name))
            change += file.with_keywords(call, {"dynamic_shapes": None}, name)
        else:
            change = file.with_helper(call, specification.maker(name))
            change += file.with_keywords(call, {"dynamic_shapes": f"{name}()"})
            change += _with_example(file, call, specification) if specification.examples else Change()
        static = f"{listed(pinned)} cannot be dynamic, and " if pinned else ""
        return change.described(str(specification), f"{static}any other size is an error", Loss.NOTHING)


def _with_example(file: SourceFile, call: ast.Call, specification: Specification) -> Change:
    """A library is taken to be given its example as torch is: second, or as `args`. The trial shows whether it is."""
    given = [*call.args[1:2], *(keyword.value for keyword in call.keywords if keyword.arg == "args")]
    name = file.fresh_name("resized_example")
    if len(given) != 1 or (helper := specification.resizer(name)) is None:
        return Change(whole=False)
    return file.with_helper(call, helper) + file.replace(given[0], f"{name}({file.segment(given[0])})")


def _edits(case: Case, found: "Exportable") -> Iterator[tuple[Finding, Change]]:
    for obstacle in found.obstacles:
        of_sizes = (rewrites.symbolic_sizes, rewrites.padded_always, rewrites.one_algorithm, mapped, scanned)
        cures = (*of_sizes, with_cond) if obstacle.cause == "constraint" else (_registered, *FOR_BRANCHES, *of_sizes)
        about = replace(case, finding=replace(obstacle, compile=case.finding.compile))
        yield from ((obstacle, change) for cure in cures for change in cure(about))


def _registered(case: Case) -> Iterator[Change]:
    """An export returns a dataclass only once torch has been told of it."""
    names = causes.unknown_outputs_in(case.finding.said or case.finding.message)
    for file in case.files.values():
        for node in (node for node in file.tree.body if isinstance(node, ast.ClassDef) and node.name in names):
            if any("dataclass" in ast.unparse(decorator) for decorator in node.decorator_list):
                line = f'torch.export.register_dataclass({node.name}, serialized_type_name="{node.name}")'
                cost = "a process that loads the exported program has to register it too"
                change = file.with_torch() + file.with_statement_below(node, line)
                yield change.described(f"register `{node.name}` with torch", cost, Loss.NOTHING)


def _export_at(file: SourceFile, line: int, is_direct: bool) -> ast.Call | str:
    """Only a call that passes `dynamic_shapes` by its name can do without it. torch's own need not pass it at all.

    If there is none, it says why.
    """
    calls = [it for it in ast.walk(file.tree) if isinstance(it, ast.Call) and it.lineno <= line <= (it.end_lineno or 0)]
    named = [call for call in calls if any(keyword.arg == "dynamic_shapes" for keyword in call.keywords)]
    if not is_direct and len(named) != 1:
        return "A library exports for the program, and its line passes no `dynamic_shapes` to change."
    if not is_direct:
        return named[0]
    exports = named or [call for call in calls if ast.unparse(call.func).rpartition(".")[2] == "export"]
    if len(exports) != 1 or len(exports[0].args) > 3 or not all(keyword.arg for keyword in exports[0].keywords):
        return "Its line is no call of `export` in a file of yours."
    return exports[0]
