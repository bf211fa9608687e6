"""Finds the line for those errors of an export that no op of the model raises."""

import ast
import inspect
import linecache
import sys
from collections.abc import Collection, Iterator
from dataclasses import replace
from types import CodeType

from compdbg.compilers.pytorch.facts import stacks
from compdbg.compilers.pytorch.facts.sources import frames_above, place_of
from compdbg.compilers.pytorch.facts.stacks import Place
from compdbg.compilers.pytorch.internals.leaves import find_leaves, tensors_in
from compdbg.compilers.pytorch.record.compiles.compile_log import CompileLog, Exported
from compdbg.compilers.pytorch.record.errors.compile_errors import compile_failure
from compdbg.model import Failure
from compdbg.shapes.syntax import module_in


def export_failure(error: Exception, log: CompileLog) -> Failure:
    """Asked while the line that exports is still running."""
    failure, exported, sources = compile_failure(error, log), log.exported, log.copier.sources
    if exported is not None and failure.cause == "unknown_output":
        places = _returns(exported)
        return replace(failure, source=sources.at(max(places, default=None)), likely=len(places) > 1)
    tensors = [name.rpartition(".size(")[0] for name in failure.sizes or () if log.example.get(name) in (0, 1)]
    if exported is not None and failure.cause == "constraint" and tensors and (made := _example(exported, tensors)):
        return replace(failure, source=sources.at(made), related=(failure.source,) if failure.source else ())
    return failure


def _returns(exported: Exported) -> list[Place]:
    """What export finds wrong with a result, it finds once the model has returned."""
    code = inspect.unwrap(type(exported.module).forward).__code__
    return [Place(code.co_filename, it.lineno, code.co_name) for it in _syntax_of(code) if isinstance(it, ast.Return)]


def _example(exported: Exported, names: Collection[str]) -> Place | None:
    """The line that made the example's tensor with one of these names, or else the one that exports."""
    frames = {place_of(each): each for each in frames_above(sys._getframe())}
    if (place := stacks.own_place(list(frames))) is None:
        return None
    wanted = {leaf.identity for leaf in find_leaves(exported.arguments) if leaf.name in names}
    holders = {name for name, value in frames[place].f_locals.items() if wanted & set(map(id, tensors_in(value)))}
    latest: dict[str, int] = {}
    for node in _syntax_of(frames[place].f_code):
        match node:
            case ast.Name(name, ast.Store(), lineno=line) if name in holders and line < place.line:
                latest[name] = max(line, latest.get(name, 0))
    return place._replace(line=min(latest.values(), default=place.line))


def _syntax_of(code: CodeType) -> Iterator[ast.AST]:
    """Without that of the functions within it."""
    tree, own = module_in("".join(linecache.getlines(code.co_filename))), {line for _, _, line in code.co_lines()}
    return (each for each in (ast.walk(tree) if tree else ()) if getattr(each, "lineno", 0) in own)
