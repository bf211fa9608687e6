"""What a guard asks about one object, and the answer that it needs. It needs no torch, so it serves logs too.

An object has one answer to each question, so no call passes two guards that need different answers to the same one.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

from compdbg.shapes.syntax import constant_in

Asks = Literal["id", "type", "class", "value", "length", "contains", "has", "tensor", "keys", "global", "backend"]

_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_ADDRESS = re.compile(r"___check_(?:obj|type)_id\(.*?, (\d+)\)(?:, type=<class '(?:[^']*\.)?([^'.]*)'>|, |$)")
_CONTAINS = re.compile(rf"(not )?___dict_contains\(({_QUOTED}|\d+), ")
_HAS = re.compile(r"not hasattr\(.*, '(\w+)'\)$")


class Question(NamedTuple):
    asks: Asks
    source: str
    """Dynamo's name for the object, such as `L['cfg'].flag`."""
    key: str = ""


Claim = tuple[Question, str]


def split_code(code: str, separator: str) -> tuple[str, str]:
    """The text on either side of the first separator that is not within a string."""
    before, found, after = code.partition(separator)
    if not found or not (before.count("'") % 2 or '"' in before or "\\" in before):
        return before, after
    matches = re.finditer(f"{_QUOTED}|{re.escape(separator)}", code)
    match = next((each for each in matches if each[0] == separator), None)
    return (code[: match.start()], code[match.end() :]) if match else (code, "")


def compared_with(code: str) -> Any:
    """The plain value that a guard such as `L['k'] == 3` needs; None if it is anything else."""
    text = split_code(code, " == ")[1]
    return float(text) if text in ("inf", "-inf") else constant_in(text)


def spell(value: object) -> str | None:
    """One text for all equal values of a plain type."""
    if type(value) is tuple:
        return repr(value) if all(type(item) in (int, str) for item in value) else None
    if type(value) is float:
        return repr(value + 0.0)
    return repr(value) if type(value) in (bool, int, str, type(None)) else None


def claims_of(check: str, source: str, code: str) -> Iterator[Claim]:
    """`check` is the class of torch's guard, and `code` its condition."""
    if check in ("ID_MATCH", "TYPE_MATCH") and (match := _ADDRESS.match(code)):
        yield Question("id" if check == "ID_MATCH" else "type", source), match[1]
        if match[2]:
            yield Question("class", source), match[2]
    elif check == "NONE_MATCH":
        yield Question("class", source), "NoneType"
    elif check in ("EQUALS_MATCH", "TRUE_MATCH", "FALSE_MATCH"):
        value, text = compared_with(code), split_code(code, " == ")[1]
        if value is not None:
            yield Question("class", source), type(value).__name__
        if isinstance(value, tuple | list):
            yield Question("length", source), str(len(value))
        if answer := (text if text.startswith(("torch.", "device(")) else value is not None and spell(value)):
            yield Question("value", source), answer
    elif check in ("LENGTH_CHECK", "DICT_LENGTH"):
        yield Question("length", source), split_code(code, " == ")[1] or "0"
    elif check == "DICT_CONTAINS" and (match := _CONTAINS.match(code)):
        yield Question("contains", source, match[2]), str(not match[1])
    elif check == "NO_HASATTR" and (match := _HAS.match(code)):
        yield Question("has", source, match[1]), "False"
    elif check in ("LAMBDA_GUARD", "DEFAULT_DEVICE") and source == "L" and " == " in code:
        subject, answer = split_code(code, " == ")
        yield Question("global", subject), answer


def global_answers(state: Mapping[str, Any]) -> dict[Question, str]:
    """`state` is what torch's guard on the global state holds. The grad mode is a variable of the call instead."""
    answers = {}
    for key, value in state.items():
        if isinstance(value, dict) and "enabled" in value and "dtype" in value:
            # The dtype of an autocast that is off does not count.
            answer = str({index: dtype for index, dtype in enumerate(value["dtype"]) if value["enabled"][index]})
        else:
            answer = str(value)
        if key != "grad_mode":
            answers[Question("global", key)] = answer
    return answers


def tensor_answer(dtype: object, requires_grad: object, sizes: str) -> str:
    return f"{dtype}[{sizes}]" + (", requires grad" if str(requires_grad) == "True" else "")
