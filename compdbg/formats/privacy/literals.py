"""Judges the strings and numbers that are written in source which is kept, but was not traced."""

import re
from collections.abc import Callable

from compdbg.formats.privacy.masks import StandIns
from compdbg.formats.privacy.selection import Need
from compdbg.formats.privacy.vocabulary import Vocabulary
from compdbg.model.holdings import Plain

_FIELD = re.compile(r"(%(?:\(\w+\))?[-\d.]{0,4}[sdrf]|\{\w{0,20}(?::[<>^\d.,]{0,6}[a-z%]?)?\})")
"""A place in a format, which has to stay for the code round it to run."""


class Literals:
    def __init__(self, vocabulary: Vocabulary, is_public: Callable[[float], bool], stand_ins: StandIns) -> None:
        self._vocabulary, self._is_public, self._stand_ins = vocabulary, is_public, stand_ins
        self._numbers: dict[float, int] = {}

    def shown(self, value: Plain, need: Need) -> Plain:
        """The value, or a stand-in that is no longer to write. The program's data gets the same for the same string."""
        if need is Need.TRACED or isinstance(value, bool):
            return value
        if isinstance(value, bytes):
            return self._string(value.decode("latin-1")).encode("latin-1", "replace")
        if isinstance(value, str):
            return self._string(value)
        if is_unremarkable(value, need) or self._is_public(value):
            return value
        count = self._numbers.setdefault(value, len(self._numbers) % 900)
        return 1.0 + count if isinstance(value, float) else 10 ** int((abs(value).bit_length() - 1) * 0.30103) + count

    def _string(self, text: str) -> str:
        if text in self._vocabulary or self._vocabulary.tells_nothing(text):
            return text
        pieces = _FIELD.split(text)
        if len(pieces) == 1:
            return self._stand_ins.of(text)
        pieces[::2] = ["*" * len(piece) for piece in pieces[::2]]
        return "".join(pieces)


def is_unremarkable(number: float, need: Need) -> bool:
    """Whether it is like a size, a limit or a rate, and unlike an id. What a call may read gets more room."""
    if isinstance(number, int):
        size = abs(number)
        is_binary = min((size + step).bit_count() for step in (0, 1)) <= 2
        if is_binary or (need >= Need.RUNS and size < 100_000):
            return True
        return size < 10**15 and float(f"{size:.3g}") == size
    return float(f"{number:.{4 if need >= Need.RUNS else 3}g}") == number
