"""Tells what has become of a notebook's cells since a recording was made."""

import ast
import difflib
import re
import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from compdbg.compilers.pytorch.facts.sources import running_shell
from compdbg.formats.patches import lines_of
from compdbg.model.results.fix import Rewrite

MAGIC = "%%compdbg"
DEFINITIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_ALIKE = 0.6
"""The share of their words that two versions of one cell have in common, at least."""

_identities: weakref.WeakKeyDictionary[Any, dict[int, str]] = weakref.WeakKeyDictionary()
"""For each shell, the front end's id of each cell by its number. IPython's history does not keep them."""


@dataclass(frozen=True)
class CellText:
    """A cell as it was run once, or as an editor shows it."""

    typed: str
    identity: str | None = None

    @cached_property
    def code(self) -> str:
        return as_run(self.typed)

    @cached_property
    def statements(self) -> list[ast.stmt]:
        return statements_of(self.code)

    def likeness(self, other: "CellText") -> float:
        """0 unless `other` is a version of this cell. Without ids, that has much of its text and all its names."""
        if self.identity and other.identity:
            return float(self.identity == other.identity)
        own = [statement for statement in self.statements if not isinstance(statement, ast.Import | ast.ImportFrom)]
        if not _bound(own) <= _bound(other.statements):
            return 0
        words = (re.findall(r"\w+|\S", cell.code) for cell in (self, other))
        share = difflib.SequenceMatcher(None, next(words), next(words)).ratio()
        return share if share >= _ALIKE else 0


def note_identities() -> None:
    """From here on, two runs of one cell are known to be that."""
    shell = running_shell()
    if shell is not None and shell not in _identities:
        _identities[shell] = {}
        shell.events.register("post_run_cell", _note_identity)


def _note_identity(result: Any) -> None:
    shell = running_shell()
    if result is not None and result.info.store_history and getattr(result.info, "cell_id", None):
        _identities.get(shell, {})[len(shell.history_manager.input_hist_raw) - 1] = result.info.cell_id


def history() -> dict[str, CellText]:
    """Every cell that the kernel has run, by its label."""
    if (shell := running_shell()) is None:
        return {}
    texts, identities = shell.history_manager.input_hist_raw, _identities.get(shell, {})
    return {f"In[{at}]": CellText(f"{text}\n", identities.get(at)) for at, text in enumerate(texts) if at > 0}


def as_run(typed: str) -> str:
    """The Python that IPython makes of a cell."""
    from IPython.core.inputtransformer2 import TransformerManager

    manager = TransformerManager()  # type: ignore[no-untyped-call]
    manager.cleanup_transforms.append(lambda lines: without_magic(lines) if is_magic("".join(lines[:1])) else lines)
    return manager.transform_cell(typed)


def is_magic(line: str) -> bool:
    return line.split()[:1] == [MAGIC]


def without_magic(lines: list[str]) -> list[str]:
    """Another cell magic has to come first. Otherwise, lines keep the numbers that the notebook shows."""
    return lines[1:] if "".join(lines[1:2]).startswith("%%") else ["\n", *lines[1:]]


def statements_of(code: str) -> list[ast.stmt]:
    try:
        return ast.parse(code).body
    except (SyntaxError, ValueError):
        return []


def edited_cells(last: int, recorded: Mapping[str, str], shown: Sequence[CellText]) -> Iterator[Rewrite]:
    """How the cells up to `In[last]` have changed: in an editor that has `shown` them, else in their later runs."""
    cells = history()
    labels, runs = [*cells][:last], [*cells.values()]
    for at, label in enumerate(labels):
        cell = cells[label]
        # An earlier version of a cell is no part of the program, unless its code was still in use.
        if label not in recorded and any(cell.likeness(run) for run in runs[at + 1 : last]):
            continue
        code = _present_code(cell, runs[last:], shown)
        if label in recorded:
            if code.strip() != cell.code.strip():
                yield Rewrite(label, recorded[label], code)
        elif _program(code) != _program(cell.code) and not _asks_for_this(code):
            yield Rewrite(label, cell.code, code)


def _present_code(cell: CellText, later: Sequence[CellText], shown: Sequence[CellText]) -> str:
    versions = [run for run in later if cell.likeness(run)]
    present = max(shown, key=cell.likeness, default=None)
    if present is None or not cell.likeness(present):
        present = versions[-1] if versions else cell
    if present.code.strip() != cell.code.strip():
        return present.code
    since = max((at + 1 for at, run in enumerate(later) if run in versions), default=0)
    return _redefined(cell, later[since:])


def _redefined(cell: CellText, later: Sequence[CellText]) -> str:
    """The cell with each function and class as another cell has last defined it, behind what it needs from there."""
    lines, own = lines_of(cell.code), _program(cell.code)
    newest = {new.name: (new, run) for run in later for new in run.statements if isinstance(new, DEFINITIONS)}
    for old in reversed(cell.statements):
        if isinstance(old, DEFINITIONS) and old.name in newest:
            new, run = newest[old.name]
            needed = [statement for statement in _needed(new, run) if ast.dump(statement) not in own]
            texts = [line for statement in needed for line in lines_of(run.code)[_span(statement)]]
            lines[_span(old)] = texts if new in needed else [*texts, *lines[_span(old)]]
    return "".join(lines)


def _needed(definition: ast.stmt, cell: CellText) -> list[ast.stmt]:
    """A definition, after the statements of its cell that bind the names which it reads."""
    needed = [definition]
    for statement in needed:
        names = {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)} - _locals(statement)
        needed.extend(other for other in cell.statements if other not in needed and _bound([other]) & names)
    return sorted(needed, key=lambda statement: (statement is definition, statement.lineno))


def _locals(statement: ast.stmt) -> set[str]:
    nodes = list(ast.walk(statement)) if isinstance(statement, DEFINITIONS) else []
    stored = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    return stored | {node.arg for node in nodes if isinstance(node, ast.arg)}


def _bound(statements: Sequence[ast.AST]) -> set[str]:
    names = set()
    for node in statements:
        if isinstance(node, DEFINITIONS):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        else:
            names |= _bound(list(ast.iter_child_nodes(node)))
    return names


def _span(statement: ast.stmt) -> slice:
    first = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
    return slice(first - 1, statement.end_lineno)


def _program(code: str) -> list[str]:
    """Without comments and layout."""
    return [ast.dump(statement) for statement in statements_of(code)]


def _asks_for_this(code: str) -> bool:
    """A spare cell that has been reused for `rec.verify()` is no edit of the program."""
    nodes = (node for statement in statements_of(code) for node in ast.walk(statement))
    return any(isinstance(node, ast.Attribute) and node.attr == "verify" for node in nodes)
