"""Makes a worker's copy of the program run the edited text of its files."""

import gc
import types
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from compdbg.compilers.pytorch.fixing.change import Change, edited
from compdbg.compilers.pytorch.probing.local_code import show_as


class Patched:
    """The user's functions keep their identity, since models and closures refer to them, and get new code."""

    def __init__(self, change: Change, texts: Mapping[str, str]) -> None:
        new = edited(texts, change.edits)
        objects = gc.get_objects()
        functions = [each for each in objects if type(each) is types.FunctionType and each.__code__.co_filename in new]
        self._disabled = [
            f for f in functions if (f.__code__.co_filename, f.__code__.co_firstlineno) == change.disabled
        ]
        self._classes = [each for each in objects if issubclass(type(each), type)] if self._disabled else []
        for file, text in new.items():
            _recode([each for each in functions if each.__code__.co_filename == file], texts[file], text)
        self.scope: dict[str, Any] = {"torch": torch}
        # Trusted code only: a worker runs a recording's program only with the user's trust.
        for statement in (*change.settings, *change.setup):
            exec(statement, self.scope)
        for scope in {id(each.__globals__): each.__globals__ for each in functions}.values():
            scope.setdefault("torch", torch)
            for statement in change.setup:
                if "def " in statement or "import " in statement:
                    exec(statement, scope)

    def decorate(self) -> None:
        """After each call's state has been loaded, which puts the old functions back."""
        for function in self._disabled:
            name, wrapper = function.__name__, torch.compiler.disable(function)
            if function.__globals__.get(name) is function:
                function.__globals__[name] = wrapper
            for owner in (each for each in self._classes if vars(each).get(name) is function):
                setattr(owner, name, wrapper)


def _recode(functions: list[Any], old: str, new: str) -> None:
    if not functions:
        return
    file = functions[0].__code__.co_filename
    before, after = (dict(_codes(compile(text, file, "exec", dont_inherit=True), ())) for text in (old, new))
    for function in functions:
        code = function.__code__
        paths = [path for path, each in before.items() if _outline(each) == _outline(code)]
        if not paths and code.co_name.isidentifier() and not code.co_name.startswith("torch_dynamo_resume"):
            raise ValueError(f"the recorded text of {code.co_name} is not the code that ran")
        if len(paths) == 1 and paths[0] in after:
            function.__code__ = after[paths[0]]
    show_as(file, new)


def _outline(code: types.CodeType) -> tuple[object, ...]:
    """IPython compiles each statement apart, which gives other bytecode for the same text."""
    return code.co_name, code.co_firstlineno, code.co_argcount, code.co_freevars


def _codes(code: types.CodeType, path: tuple[object, ...]) -> Iterator[tuple[object, types.CodeType]]:
    """The code within some code, under a key that edits elsewhere do not change."""
    seen: Counter[str] = Counter()
    for each in code.co_consts:
        if isinstance(each, types.CodeType):
            seen[each.co_name] += 1
            own = (*path, each.co_name, seen[each.co_name])
            yield own, each
            yield from _codes(each, own)
