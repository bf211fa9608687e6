"""Tells which findings are about code that the notebook no longer has."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from compdbg.api.cells import DEFINITIONS, statements_of
from compdbg.model import Finding, Run


@dataclass(frozen=True)
class CellRun:
    """One run of a cell."""

    number: int
    identity: str | None
    """The same for each run of one cell, where the front end tells it."""
    code: str
    calls: range
    """The numbers of the calls of compiled functions that it made."""

    @cached_property
    def statements(self) -> list[ast.stmt]:
        return statements_of(self.code)

    @cached_property
    def program(self) -> list[str]:
        """Its statements, without comments and layout."""
        return [ast.dump(each) for each in self.statements]

    def repeats(self, other: "CellRun") -> bool:
        return self.identity is not None and self.identity == other.identity


def is_outdated(run: Run, finding: Finding, calls: Sequence[int], cells: Sequence[CellRun]) -> bool:
    """`calls` are those in which the finding showed. Only what ran after the last of them can have outdated it."""
    at = max((at for at, cell in enumerate(cells) if any(each in cell.calls for each in calls)), default=None)
    if at is None:
        return False
    last, later = cells[at], cells[at + 1 :]
    if any(each.repeats(last) and each.program != last.program for each in later):
        return True
    for old in _definitions(run, finding):
        for cell in later:
            new = [each for each in cell.statements if isinstance(each, DEFINITIONS) and each.name == old.name]
            # The same text makes a new function, whose own compiles then tell whether the finding holds.
            if new and (ast.dump(new[-1]) != ast.dump(old) or _compiled_since(run, finding, cell)):
                return True
    return False


def _definitions(run: Run, finding: Finding) -> Iterator[ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef]:
    """The top-level functions and classes of cells that hold the finding's lines."""
    compile = run.compile_by_id.get(finding.compile or "")
    for source in filter(None, (finding.source, *finding.callers, compile.source if compile else None)):
        for each in statements_of(run.files.get(source.file, "") if source.file.startswith("In[") else ""):
            if isinstance(each, DEFINITIONS):
                first = min(node.lineno for node in (each, *each.decorator_list))
                yield from [each] if first <= source.line <= (each.end_lineno or 0) else []


def _compiled_since(run: Run, finding: Finding, cell: CellRun) -> bool:
    own = run.compile_by_id.get(finding.compile or "")
    return any(own and each.function == own.function and (each.call or 0) >= cell.calls.start for each in run.compiles)
