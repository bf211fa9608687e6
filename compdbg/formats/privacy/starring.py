"""Puts stars in the place of the numbers and words of a text that are private where that text stands."""

import re
from collections.abc import Container
from typing import NamedTuple

from compdbg.formats.privacy import masks
from compdbg.formats.privacy.evidence import Grounds
from compdbg.formats.privacy.fields import Treatment
from compdbg.formats.privacy.masks import NUMBER, number_of

_PLACE = re.compile(r"(?:[\w>\]]:|\d/|\bline )$")
"""What stands before the number of a line or of a compile."""
_INDEX = re.compile(r"(?:[\w\])]\[|\.(?:size|stride)\()$")
_COUNTS = re.compile(r"/\d| (?:\w+ )?(?:(?:re)?compile|call|graph|time|guard|finding|frame|more)")
"""What follows a number that counts compiles and the like."""


class Surroundings(NamedTuple):
    """What is known about the part that holds a field."""

    crossed: frozenset[str] = frozenset()
    """The variables of its frame that came out of a tensor."""
    runs: bool = True
    """An error here was raised by running code, so a number in it can be a tensor's element."""
    private: frozenset[str] = frozenset()
    """Words and numbers that are too common to be replaced anywhere else."""
    folded: bool = False
    """Generated code has values from tensors built in, in any spelling and folded with others."""


def starred(text: str, treatment: Treatment, scope: Surroundings, evidence: Grounds, withheld: Container[float]) -> str:
    """The `withheld` numbers go from any text in which they are long enough to be known."""

    def shown(match: re.Match[str]) -> str:
        number, digits = number_of(match[0]), len(match[0])
        is_place = bool(_PLACE.search(text, max(0, match.start() - 8), match.start()))
        unlisted = digits > 2 and not evidence.is_public(number) and not is_place
        private = (digits > 4 and number in withheld) or (unlisted and number in evidence.crossed_numbers)
        if treatment == "code" and scope.crossed and not evidence.is_public(number) and not is_place:
            private = digits > 3 or not _INDEX.search(text, max(0, match.start() - 8), match.start())
        elif scope.crossed and not is_place:
            private |= unlisted or (number in evidence.crossed_numbers and not _COUNTS.match(text, match.end()))
        if private or (treatment == "quote" and scope.runs and unlisted):
            return re.sub(r"\d", "1", match[0]) if treatment == "code" and " == " not in text else "*" * digits
        return match[0]

    for name in scope.crossed if "= " in text else ():
        spelled = re.escape(re.sub(r"(?:\[\d+\])+$", "", name))
        if re.search(spelled, text):
            pinned = rf"({spelled}(?:'\])?(?:\[\d+\])* ==? )([\[(][^#\n`]*[\])]|[\w.+-]+)"
            text = re.sub(pinned, lambda match: match[1] + re.sub(r"[\w.+-]+", "*", match[2]), text)
    private = scope.private if treatment in ("quote", "text") else frozenset()
    text = masks.without_words(text, private) if private else text
    for word in sorted((each for each in private if each in text), key=len, reverse=True):
        # A number before a noun counts things.
        after = r"(?! (?!and )[a-z])" if NUMBER.fullmatch(word) and len(word) < 3 else ""
        text = re.sub(rf"(?<![\w./\[(*]){re.escape(word)}(?![\w/*]|\.\d){after}", "*" * len(word), text)
    return NUMBER.sub(shown, text)
