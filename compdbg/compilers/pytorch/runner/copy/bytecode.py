"""Parts the user's code objects into data, so that a file can leave a function out, or only its literals."""

import dis
import itertools
import marshal
import types
from typing import Any

from compdbg.compilers.pytorch.runner.copy.contents import Reduced
from compdbg.compilers.pytorch.runner.copy.left_out import code_that_refuses
from compdbg.model.holdings import Datum, Spot

_SETS_DOC = ("STORE_NAME", "__doc__")


def parted(code: types.CodeType, spot: Spot) -> Reduced:
    place, docstrings = str(spot), _docstrings(code)

    def constant(value: Any) -> Any:
        if type(value) in (int, float, str, bytes):
            return Datum("literal", place, value)
        if type(value) in (tuple, frozenset):
            return Reduced(type(value), ([constant(item) for item in value],))
        if type(value) is slice:
            return Reduced(slice, tuple(map(constant, (value.start, value.stop, value.step))))
        return Reduced(complex, (constant(value.real), constant(value.imag))) if type(value) is complex else value

    constants = [None if index in docstrings else constant(value) for index, value in enumerate(code.co_consts)]
    bare = marshal.dumps(code.replace(co_consts=(None,) * len(constants), co_filename=""))
    return Reduced(joined, (Datum("code", place, bare), constants, code.co_name, code.co_firstlineno, code.co_freevars))


def joined(bare: bytes, constants: list[Any], name: str, line: int, free: tuple[str, ...]) -> types.CodeType:
    """Saved programs call this. `bare` is empty where the file has left the code out."""
    if not bare:
        return code_that_refuses(name, line, free)
    code: types.CodeType = marshal.loads(bare)  # Trusted code only.
    return code.replace(co_consts=tuple(constants))


def _docstrings(code: types.CodeType) -> set[int]:
    """The positions of the constants that no instruction uses, but to set a class's `__doc__`."""
    pairs = itertools.pairwise([*dis.get_instructions(code), None])
    used = {
        step.arg
        for step, after in pairs
        if step and step.opcode in dis.hasconst and not (after and (after.opname, after.argval) == _SETS_DOC)
    }
    return {index for index, value in enumerate(code.co_consts) if type(value) is str and index not in used}
