"""Stands in a worker for source that was not saved, so that needing it is never taken for a fault of the program."""

import ast
import re
import types
from typing import Any, NoReturn

_HOOK = "__compdbg_left_out__"


class LeftOutError(Exception):
    def __str__(self) -> str:
        return f"the call needs `{self.args[0]}`, which this file does not hold in full; `values=True` saves all source"


class LeftOut:
    """The value of a name whose statement could not be run."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> NoReturn:
        # Dynamo and `inspect` look for special names on whatever a module holds.
        raise AttributeError(attribute) if attribute.startswith("_") else LeftOutError(self._name)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise LeftOutError(self._name)

    __call__ = __getitem__ = __iter__ = __len__ = __index__ = __float__ = __contains__ = _refuse


def refused_stand_in(error: BaseException) -> str | None:
    """Why an error says nothing of the program, if it quotes a string that stands in for one of the user's."""
    if not re.search(r"['\"]\*{3,}\d+['\"]", str(error)):
        return None
    return "the call fails on a stand-in for a string that this file does not hold; `values=True` saves it"


def code_that_refuses(name: str, line: int, free: tuple[str, ...]) -> types.CodeType:
    """It has the same free variables as the function that was left out, whose closure it is given."""
    variables = "".join(f"{variable}, " for variable in free)
    text = f"""
def outer({variables}):
    def refuse(*_arguments, **_keywords):
        from {__name__} import {LeftOutError.__name__} as _Error
        raise _Error({name!r})
        return ({variables})
"""
    code = compile(text, "", "exec")
    for _ in ("outer", "refuse"):
        code = next(constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return code.replace(co_name=name, co_firstlineno=line)


def forgiving(tree: ast.Module, scope: dict[str, Any]) -> ast.Module:
    """Lets an excerpt be imported although a statement fails, as one may on a stand-in or for want of another."""
    scope[_HOOK] = LeftOut
    for block in [node for node in ast.walk(tree) if isinstance(node, ast.Module | ast.ClassDef)]:
        block.body = [_attempted(statement) for statement in block.body]
    return ast.fix_missing_locations(tree)


def _attempted(statement: ast.stmt) -> ast.stmt:
    match statement:
        case ast.ImportFrom("__future__"):
            return statement
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
            names = [name]
        case ast.Import(aliases) | ast.ImportFrom(_, aliases):
            names = [(alias.asname or alias.name).partition(".")[0] for alias in aliases if alias.name != "*"]
        case _:
            stores = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
            names = [node.id for node in stores if isinstance(node.ctx, ast.Store)]
    fallback = "".join(f"\n    locals().setdefault({name!r}, {_HOOK}({name!r}))" for name in names)
    attempt: Any = ast.parse(f"try: pass\nexcept Exception:\n    pass{fallback}").body[0]
    attempt.body = [statement]
    return attempt  # type: ignore[no-any-return]
