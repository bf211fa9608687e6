"""Finds the keyword by which a program gives a library an option that the library hands on to `torch.compile`."""

import ast
from collections.abc import Iterable

from compdbg.compilers.pytorch.fix.change import Change
from compdbg.compilers.pytorch.fix.source import SourceFile

SETTINGS_FOR = {
    ("dynamic", True): "torch._dynamo.config.assume_static_by_default = False",
    ("dynamic", False): "torch._dynamo.config.automatic_dynamic_shapes = False",
}
"""What torch itself does for an option. It serves where the library leaves that option out."""
_ASKS = {"compile", "dynamo"}


def with_option(files: Iterable[SourceFile], name: str, seen: object, value: object) -> Change | None:
    """It is the one keyword that has the option's name as a word, and the value that torch was `seen` to get."""
    found = [
        (file, call, keyword.arg)
        for file in files
        for call in ast.walk(file.tree)
        if isinstance(call, ast.Call)
        for keyword in call.keywords
        if keyword.arg and name in keyword.arg.split("_") and ast.unparse(keyword.value) == repr(seen)
    ]
    if len(found) != 1:
        return None
    file, call, keyword = found[0]
    # Left out, it would have the library's default, which need not be torch's.
    spelt = value if value is not None else "None" if name == "dynamic" else "False"
    return file.with_keywords(call, {keyword: spelt}) + Change(needs_rerun=True)


def without_compiling(files: Iterable[SourceFile]) -> Change | None:
    """Takes out the keywords by which one call asks a library to compile. They may choose no more than a backend.

    A keyword whose value is computed may be a switch of the program's, which has to keep working.
    """
    asking = [
        (file, call, words)
        for file in files
        for call in ast.walk(file.tree)
        if isinstance(call, ast.Call)
        if (words := [it for it in call.keywords if it.arg and _ASKS.intersection(it.arg.split("_"))])
    ]
    if len(asking) != 1:
        return None
    file, call, words = asking[0]
    if not all(str(it.arg).endswith((*_ASKS, "backend")) and isinstance(it.value, ast.Constant) for it in words):
        return None
    return file.with_keywords(call, {str(it.arg): None for it in words}) + Change(needs_rerun=True)
