"""Names the function that a line is in, so that no other function of the program has the same name.

The names come from the source text. A stack has only the bare name, and before Python 3.11 a code object has too.
"""

import ast
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from compdbg.model import Compile, Run, Source
from compdbg.shapes.syntax import module_in

MAIN = "__main__"
_COMPREHENSIONS = ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>")
"""These count as part of the function around them, as most are from Python 3.12 on."""


class _Definition(NamedTuple):
    name: str
    """As its code object has it."""
    path: str
    lines: range


def scope_of_line(run: Run, source: Source) -> str | None:
    """Such as `models.text.Encoder.forward`. The script's own functions go without a module."""
    path = path_of(run, source) or source.function
    module = run.modules.get(source.file) or source.package
    return f"{module}.{path}" if path and module and module != MAIN else path


def scope_of_frame(run: Run, compile: Compile) -> str | None:
    """A decorator's frame has the name of the function that it wraps, and is taken for that function."""
    start = compile.source
    if start is not None and start.function and path_of(run, start) is None:
        start = _wrapped_by(run, compile, start.function) or start
    return scope_of_line(run, start) if start else None


def _wrapped_by(run: Run, compile: Compile, name: str) -> Source | None:
    """A line of the function of this name. Where there are several, it is the one that the compile's call ran."""
    defined = [
        Source(file, definition.lines.start, function=name)
        for file, text in run.files.items()
        for definition in _definitions(text)
        if f".{definition.path}".endswith(f".{name}")
    ]
    if len(defined) < 2:
        return next(iter(defined), None)
    near = (other for other in run.compiles if other.frame == compile.frame or other.call == compile.call)
    lines = (line for other in near for line in (*_traced_lines(other), other.source) if line)
    return next((line for line in lines if f".{path_of(run, line)}".endswith(f".{name}")), None)


def traced_scopes(run: Run) -> set[str | None]:
    """The functions that a run compiled, by themselves or within another."""
    lines = {line for compile in run.compiles for line in _traced_lines(compile)}
    return {scope_of_line(run, line) for line in lines} | {scope_of_frame(run, compile) for compile in run.compiles}


def _traced_lines(compile: Compile) -> Iterator[Source]:
    yield from (found.source for found in compile.breaks if found.source)
    yield from (node.source for node in compile.graph.nodes if node.source)


def path_of(run: Run, source: Source) -> str | None:
    """The scope without its module; None unless the text shows a function of the source's name at its line."""
    name = (source.function or "").rpartition(".")[2]
    around = [
        definition
        for definition in _definitions(run.files.get(source.file, ""))
        if source.line in definition.lines and (definition.name == name or name in _COMPREHENSIONS)
    ]
    return min(around, key=lambda definition: len(definition.lines)).path if around else None


@lru_cache(maxsize=64)
def _definitions(text: str) -> list[_Definition]:
    """The functions of a file in the order of its text. A second one with the same path has `#2` after it."""
    found: list[_Definition] = []
    taken: Counter[str] = Counter()
    tree = module_in(text)
    # A long sum is a deep tree, so this does not recurse.
    waiting: list[tuple[ast.AST, str, str]] = [(tree, "", "")] if tree else []
    while waiting:
        node, outer, label = waiting.pop()
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Lambda):
            path = outer + getattr(node, "name", f"<lambda {label}>" if label else "<lambda>")
            taken[path] += 1
            path += f"#{taken[path]}" if taken[path] > 1 else ""
            if not isinstance(node, ast.ClassDef):
                first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
                lines = range(first, (node.end_lineno or first) + 1)
                found.append(_Definition(getattr(node, "name", "<lambda>"), path, lines))
            outer, label = f"{path}.", ""
        label = label or _label_from(node)
        waiting += [(child, outer, label) for child in reversed(list(ast.iter_child_nodes(node)))]
    return found


def _label_from(node: ast.AST) -> str:
    """What a lambda within a node goes by: the variable that it is assigned to, or else the function that gets it."""
    match node:
        case ast.Assign([named, *_]) | ast.AnnAssign(named) | ast.Call(named):
            return str(getattr(named, "id", None) or getattr(named, "attr", ""))
    return ""
