"""Takes values out of a record's JSON. Each raises `TypeError` for one that torch cannot have written."""

import math
from typing import Any

from compdbg.shapes import Scalar

MAX_INTEGER = 2**64
MAX_TEXT = 100_000


def text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError("not text")
    return value[:MAX_TEXT]


def integer(value: Any) -> int:
    if type(value) is not int or abs(value) > MAX_INTEGER:
        raise TypeError("not an integer of 64 bits")
    return value


def texts(value: Any) -> tuple[str, ...]:
    if not isinstance(value, list):
        raise TypeError("not a list")
    return tuple(map(text, value))


def number(spelled: str) -> Scalar:
    """An integer or a float that was printed; None for anything else, infinity included."""
    try:
        value = float(spelled) if len(spelled) < 400 else math.inf
    except ValueError:
        return None
    if not math.isfinite(value):
        return None
    return int(spelled) if spelled.strip().lstrip("-").isdecimal() else value
