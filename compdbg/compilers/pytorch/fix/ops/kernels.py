"""Edits what the kernels of a custom op return, so that the real ones and the fake one agree."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from compdbg.compilers.pytorch.fix.case import Case
from compdbg.compilers.pytorch.fix.change import Change, Loss
from compdbg.compilers.pytorch.fix.ops.declarations import op_of
from compdbg.compilers.pytorch.fix.source import SourceFile
from compdbg.compilers.pytorch.judge.statements import FAKE_KERNEL, Function

_REAL = ("custom_op", "triton_op", "impl", "register_kernel")


class _Result(NamedTuple):
    file: SourceFile
    value: ast.expr
    is_fake: bool


def copied_results(case: Case) -> Iterator[Change]:
    if real := [each for each in _results(case) if not each.is_fake]:
        yield _with_method(real, "clone()").described(f"have `{_name(case)}` return a copy", "that copy", Loss.A_COPY)


def plain_layout(case: Case) -> Iterator[Change]:
    """The strides that were seen hold for one call. A contiguous result is right for all."""
    results = _results(case)
    if not all(each.is_fake for each in results):
        summary = f"have `{_name(case)}` and its fake kernel return contiguous tensors"
        cost = "a copy where the result is laid out otherwise"
        yield _with_method(results, "contiguous()").described(summary, cost, Loss.A_COPY)


def real_dtype(case: Case) -> Iterator[Change]:
    fake = [each for each in _results(case) if each.is_fake]
    if (dtype := case.failure and case.failure.correction) and len(fake) == 1:
        cost = "it takes the op to give that dtype for all inputs"
        change = fake[0].file.with_torch() + _with_method(fake, f"to({dtype})")
        yield change.described(f"have the fake kernel of `{_name(case)}` return `{dtype}`", cost, Loss.NOTHING)


def _name(case: Case) -> str:
    return op_of(case)[1]


def _with_method(results: list[_Result], call: str) -> Change:
    edits = (file.replace(value, f"{file.as_owner(value)}.{call}") for file, value, _ in results)
    return sum(edits, Change(needs_rerun=True))


def _results(case: Case) -> list[_Result]:
    """What each of the op's kernels in the user's files returns."""
    (namespace, name), found = op_of(case), []
    for file in case.files.values():
        names = {repr(name), repr(f"{namespace}::{name}")}
        registered = [*_registered(file)]
        decorated = [it for words, it in registered if words & names and words & {"custom_op", "triton_op"}]
        names |= {it.name for it in decorated if isinstance(it, Function)}
        for words, kernel in registered:
            if words & names:
                is_fake = any(map(FAKE_KERNEL.fullmatch, words))
                found += [_Result(file, value, is_fake) for value in _returned(file, kernel)]
    return list(dict.fromkeys(found))


def _registered(file: SourceFile) -> Iterator[tuple[set[str], ast.AST]]:
    """Each function that is registered as a kernel, by a decorator or a call, with the words of that."""
    functions = {each.name: each for each in file.functions()}
    for node in ast.walk(file.tree):
        if isinstance(node, Function):
            pairs: list[tuple[ast.expr, ast.AST]] = [(decorator, node) for decorator in node.decorator_list]
        elif isinstance(node, ast.Call):
            given = (functions.get(ast.unparse(each), each) for each in node.args[-2:])
            pairs = [(node, each) for each in given if isinstance(each, Function | ast.Lambda)]
        else:
            continue
        for how, kernel in pairs:
            callee, arguments = (how.func, how.args) if isinstance(how, ast.Call) else (how, [])
            path = ast.unparse(callee).split(".")
            if path[-1] in _REAL or FAKE_KERNEL.fullmatch(path[-1]):
                yield {*path[-2:], *map(ast.unparse, arguments)}, kernel


def _returned(file: SourceFile, kernel: ast.AST) -> list[ast.expr]:
    returns = (it for it in ast.walk(kernel) if isinstance(it, ast.Return) and file.scope_of(it) is kernel)
    values = [kernel.body] if isinstance(kernel, ast.Lambda) else [it.value for it in returns if it.value]
    return [part for value in values for part in getattr(value, "elts", [value])]
