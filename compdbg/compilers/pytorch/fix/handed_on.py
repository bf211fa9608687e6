"""Finds the keyword by which a program gives a library an option that the library hands on to `torch.compile`."""

import ast
from collections.abc import Iterable
from typing import NamedTuple

from compdbg.compilers.pytorch.fix.change import Change
from compdbg.compilers.pytorch.fix.source import SourceFile
from compdbg.model.text import listed

SETTINGS_FOR = {
    ("dynamic", True): "torch._dynamo.config.assume_static_by_default = False",
    ("dynamic", False): "torch._dynamo.config.automatic_dynamic_shapes = False",
}
"""What torch itself does for an option. It serves where the library leaves that option out."""
_ASKS = {"compile", "dynamo"}
_NO_BACKEND = {"accelerate": '"no"'}
"""It compiles nothing, while the switch goes on doing all else. That of `Trainer` also turns TF32 on."""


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


class Asking(NamedTuple):
    """The keywords by which one call asks a library to compile."""

    undone: Change
    """With it, the library no longer compiles."""
    backend: str | None
    """The expression that chooses it, where the program computes that."""
    test: str | None
    """When it compiles, where the program computes that."""


def asking(files: Iterable[SourceFile], library: str | None) -> Asking | None:
    """None if the keywords choose more than a backend. `library` is the one that was seen to compile."""
    found = [
        (file, call, words)
        for file in files
        for call in ast.walk(file.tree)
        if isinstance(call, ast.Call)
        if (words := {it.arg: it.value for it in call.keywords if it.arg and _ASKS.intersection(it.arg.split("_"))})
    ]
    if len(found) != 1 or not all(word.endswith((*_ASKS, "backend")) for word in found[0][2]):
        return None
    file, call, words = found[0]
    computed = {word: file.as_owner(value) for word, value in words.items() if not isinstance(value, ast.Constant)}
    backend = next((text for word, text in computed.items() if word.endswith("backend")), None)
    tests = [text for word, text in computed.items() if not word.endswith("backend")]
    if backend and len(words) == 1:
        tests.append(f'{backend} not in (None, "no")')
    if library in _NO_BACKEND:
        word = next((word for word in words if word.endswith("backend")), f"{next(iter(words))}_backend")
        undone = file.with_keywords(call, {word: _NO_BACKEND[library]})
    else:
        cost = f"whatever else the library does for {listed(words)}, it no longer does"
        undone = file.with_keywords(call, dict.fromkeys(words)) + Change(cost=cost)
    return Asking(undone + Change(needs_rerun=True), backend, " and ".join(tests) or None)
