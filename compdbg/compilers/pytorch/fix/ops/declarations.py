"""Corrects the schema of a custom op."""

import ast
import json
from collections.abc import Iterator

from compdbg.compilers.pytorch.fix.case import Case
from compdbg.compilers.pytorch.fix.change import Change, Loss


def op_of(case: Case) -> tuple[str, str]:
    """The namespace and the name of the op that a finding blames."""
    namespace, name, *_ = f"{case.finding.op}.".split(".")
    return namespace, name


def declared_writes(case: Case) -> Iterator[Change]:
    """Puts the declaration that the check has worked out where the op is defined."""
    if not (right := case.failure and case.failure.correction):
        return
    namespace, name = op_of(case)
    for file, call in ((file, node) for file, node in case.all_nodes() if isinstance(node, ast.Call)):
        for node, text in _redeclared(call, namespace, name, right):
            change = file.replace(node, text) + Change(needs_rerun=True)
            yield change.described(f"declare what `{name}` writes to, with `{right}`", "none", Loss.NOTHING)


def _redeclared(call: ast.Call, namespace: str, name: str, right: str) -> list[tuple[ast.expr, str]]:
    """The argument with which a call declares the op, and its new text. `right` is a keyword or a schema."""
    texts = {it.value: it for it in call.args if isinstance(it, ast.Constant) and isinstance(it.value, str)}
    is_named = f"{namespace}::{name}" in texts
    if right.startswith("mutates_args="):
        return [(it.value, right.partition("=")[2]) for it in call.keywords if is_named and it.arg == "mutates_args"]
    start = "(" if is_named else f"{name}("
    return [(node, json.dumps(right[right.index(start) :])) for text, node in texts.items() if text.startswith(start)]
