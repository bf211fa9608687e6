"""Finds the question that code asked before it raised, which a compiled object answers unlike its original."""

import ast
import inspect
import linecache
from collections.abc import Iterator, Mapping
from types import FrameType, ModuleType
from typing import Any

from compdbg.compilers.pytorch.internals.dynamo import compiled_by, eval_frame
from compdbg.shapes.syntax import module_in


def mistaken_for_original(
    error: BaseException, frame: FrameType, line: int, given: Mapping[Any, type]
) -> tuple[int, str] | None:
    """The line of that question within the frame that raised, and words for it.

    `given` has the class of what each compiled function was made of, as far as that was seen.
    """
    if isinstance(error, AttributeError) and error.name and compiled_by(error.obj) is not None:
        if not hasattr(_class_within(error.obj, given), error.name):
            return None
        return line, f"`torch.compile` returns a plain function, which lacks the `{error.name}` of what it was given."
    for test in _class_tests(frame, line):
        value, asked = test.args
        wrapper, classes = _value_of(value, frame), [_value_of(it, frame) for it in getattr(asked, "elts", [asked])]
        original = _class_within(wrapper, given)
        if original is None or not all(isinstance(it, type) for it in classes):
            continue
        if {*classes} & {*original.__mro__} and not {*classes} & {*type(wrapper).__mro__}:
            kind = "a plain function" if compiled_by(wrapper) is not None else "a wrapper of another class"
            return test.lineno, (
                f"`{ast.unparse(value)}` is what `torch.compile` made of a `{original.__name__}`, which is "
                f"{kind}. So `{ast.unparse(test)}` was false, and then the error was raised."
            )
    return None


def _class_tests(frame: FrameType, line: int) -> Iterator[ast.Call]:
    """The calls of `isinstance` that decide whether a `raise` or an `assert` on this line is reached."""
    tree = module_in("".join(linecache.getlines(frame.f_code.co_filename)))
    own = {at for _, _, at in frame.f_code.co_lines() if at is not None and at <= line}
    before = [it for it in (ast.walk(tree) if tree else ()) if isinstance(it, ast.stmt) and it.lineno in own]
    around = [it for it in before if line <= (it.end_lineno or 0)]
    if not any(isinstance(it, ast.Raise | ast.Assert) for it in around):
        return
    leaving = (it for it in before if isinstance(it, ast.If) and isinstance(it.body[-1], ast.Return | ast.Continue))
    for test in (it.test for it in (*around, *leaving) if isinstance(it, ast.If | ast.Assert)):
        calls = (it for it in ast.walk(test) if isinstance(it, ast.Call) and ast.unparse(it.func) == "isinstance")
        yield from (it for it in calls if len(it.args) == 2)


def _value_of(node: ast.expr, frame: FrameType) -> Any:
    """Of a name or a dotted one, without running any code."""
    match node:
        case ast.Name(name):
            return frame.f_locals.get(name, frame.f_globals.get(name))
        case ast.Attribute(value, name):
            owner = _value_of(value, frame)
            children = {} if isinstance(owner, ModuleType) else inspect.getattr_static(owner, "_modules", {})
            return inspect.getattr_static(owner, name, children.get(name) if isinstance(children, dict) else None)
    return None


def _class_within(wrapper: Any, given: Mapping[Any, type]) -> type | None:
    if type(wrapper) is eval_frame.OptimizedModule:
        return type(vars(wrapper)["_modules"]["_orig_mod"])
    return None if (original := compiled_by(wrapper)) is None else given.get(wrapper, type(original))
