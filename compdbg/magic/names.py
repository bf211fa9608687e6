"""Decides whether `%%compdbg NAME` may bind that name, which it does before the cell runs."""

import ast
import builtins
import dis
import keyword
import re
import warnings
from collections import ChainMap
from collections.abc import Collection
from types import CodeType
from typing import Any

from IPython.core.error import UsageError
from IPython.core.inputtransformer2 import TransformerManager

from compdbg.api.recording import Recording


def check_name(name: str, shell: Any, body: str, options_left_out: Collection[str]) -> None:
    """Refuses a name unless it is free or holds a recording, and the cell leaves it alone."""
    if not name.isidentifier() or keyword.iskeyword(name):
        raise UsageError(f"{name!r} cannot be the name of a variable")
    if name in ("on", "off"):
        raise UsageError(f"%%compdbg records one cell; for all later cells, write `%compdbg {name}` with one %")
    if name in options_left_out:
        raise UsageError(f"write `--{name}` for that option, or choose another name for the recording")
    advice = "so the cell was not run. NAME in `%%compdbg NAME` is for the recording: choose another, or leave it out"
    variables = ChainMap(shell.user_ns, shell.user_global_ns)
    if name in variables:
        if not issubclass(kind := type(variables[name]), Recording):
            raise UsageError(f"`{name}` already holds a value of type {kind.__name__}, {advice}")
    elif hasattr(builtins, name):
        raise UsageError(f"`{name}` is one of Python's builtins, {advice}")
    if (code := _compiled(body)) and _assigns(code, name, ("STORE_NAME", "STORE_GLOBAL")):
        raise UsageError(f"the cell itself assigns to `{name}`, {advice}")


def _compiled(body: str) -> CodeType | None:
    """The code under any further cell magics. IPython reports its errors and warnings when the cell runs."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            text = TransformerManager().transform_cell(re.sub(r"\A(?:\s*%%.*)+", "", body))
            code: CodeType = compile(text, "<cell>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
            return code
    except (SyntaxError, ValueError, RuntimeError):
        return None


def _assigns(code: CodeType, name: str, operations: tuple[str, ...]) -> bool:
    if any(step.opname in operations and step.argval == name for step in dis.get_instructions(code)):
        return True
    # Within a class, STORE_NAME sets an attribute.
    return any(_assigns(inner, name, ("STORE_GLOBAL",)) for inner in code.co_consts if isinstance(inner, CodeType))
