"""Reads off bytecode what a frame can do where no guard says so. It needs no torch."""

import builtins
import dis
import itertools
from collections.abc import Callable, Iterator, Sequence
from types import CodeType

_PASSING_ON = (
    *("LOAD_", "STORE_FAST", "DELETE_FAST", "CALL", "PRECALL", "KW_NAMES", "PUSH_NULL", "POP_TOP", "RETURN_"),
    *("BUILD_TUPLE", "BUILD_LIST", "BUILD_MAP", "BUILD_CONST_KEY_MAP", "DICT_MERGE", "UNPACK_SEQUENCE"),
    *("BINARY_", "INPLACE_", "JUMP_FORWARD", "JUMP_ABSOLUTE", "JUMP_BACKWARD", "EXTENDED_ARG", "NOP", "NOT_TAKEN"),
)
"""The instructions that move a value, or compute another from it, without looking at it."""
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")


def is_blind(code: CodeType, is_of_a_tensor: Callable[[str], bool]) -> bool:
    """Whether code only passes its locals on, so that no size can decide what it calls.

    `for layer in self.layers: x = layer(x)` is blind. A branch on a local, a loop over one, an index that is one, and
    any attribute of a tensor are not. `is_of_a_tensor` tells the names of those attributes.
    """
    for statement in _statements(code):
        if any(map(_loads_local, statement)):
            for before, instruction in itertools.pairwise([statement[0], *statement]):
                if _looks(instruction, before, is_of_a_tensor):
                    return False
    return True


def makes_calls(code: CodeType) -> bool:
    return any(instruction.opname.startswith("CALL") for instruction in dis.get_instructions(code))


def has_graph(code: CodeType) -> bool:
    """Whether code that Dynamo rewrote runs a graph."""
    return any(name.startswith("__compiled_fn") for name in code.co_names)


def names_stored(code: CodeType) -> frozenset[str]:
    """The attributes, globals and keys that code which Dynamo rewrote may write to.

    It loads the graph's inputs, calls the graph, and only then replays the frame's side effects.
    """
    instructions: Iterator[dis.Instruction] = dis.get_instructions(code)
    if has_graph(code):
        instructions = itertools.dropwhile(lambda found: not _keeps_graph_result(found), instructions)
    return frozenset(found.argval for found in instructions if type(found.argval) is str)


def _keeps_graph_result(instruction: dis.Instruction) -> bool:
    return instruction.opname.startswith("STORE_FAST") and "graph_out" in str(instruction.argval)


def _statements(code: CodeType) -> Iterator[Sequence[dis.Instruction]]:
    statement: list[dis.Instruction] = []
    for instruction in dis.get_instructions(code):
        if instruction.opname not in ("RESUME", "COPY_FREE_VARS", "MAKE_CELL", "FOR_ITER", "END_FOR", "POP_ITER"):
            statement.append(instruction)
        if statement and instruction.opname.startswith(("STORE_", "POP_", "RETURN_", "GET_ITER")):
            yield statement
            # One instruction can end a statement and begin the next.
            statement = [instruction] if _loads_local(instruction) else []
    yield statement


def _loads_local(instruction: dis.Instruction) -> bool:
    return ("LOAD_FAST" in instruction.opname or instruction.opname == "LOAD_DEREF") and instruction.argval != "self"


def _looks(instruction: dis.Instruction, before: dis.Instruction, is_of_a_tensor: Callable[[str], bool]) -> bool:
    name = instruction.opname
    if name in ("LOAD_ATTR", "LOAD_METHOD"):
        return is_of_a_tensor(instruction.argval)
    if name == "LOAD_GLOBAL":
        return instruction.argval != "print" and hasattr(builtins, instruction.argval)
    if name == "BINARY_SUBSCR" or (name == "BINARY_OP" and instruction.argrepr == "[]"):
        return before.opname not in _CONSTANTS
    # Whether a value is None was decided by the guards of the frame that made it.
    return not (name.startswith(_PASSING_ON) or name.endswith("_NONE"))
