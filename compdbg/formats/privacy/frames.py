"""Finds the frames of tracebacks and stacks within a text."""

import re
from typing import NamedTuple

from compdbg.model.holdings import Spot

FRAME = re.compile(r'^([ |]*)File "(.*)", line (\d+)(?:, in (.*))?.*\n((?:\1 +\S.*(?:\n|\Z))*)', re.MULTILINE)
"""With the lines of code below it, which are indented further."""
_INSTALLED = re.compile(
    r"(?:site|dist)-packages[/\\]|[/\\]lib(?:64)?[/\\]python3|^torch/|^<(?:packages|standard|frozen)"
)


class Frame(NamedTuple):
    spot: Spot
    code: str
    after: str
    """What follows, up to the next frame."""


def frame_of(match: re.Match[str], after: str = "") -> Frame:
    return Frame(Spot(match[2], int(match[3][:12]), match[4] or ""), match[5], after)


def frames_in(text: str) -> list[Frame]:
    matches = list(FRAME.finditer(text))
    ends = [*(match.start() for match in matches[1:]), len(text)]
    return [frame_of(match, text[match.end() : end]) for match, end in zip(matches, ends, strict=False)]


def is_installed(file: str) -> bool:
    """Whether a path, which may be another machine's, lies in Python's library or in a package."""
    return bool(_INSTALLED.search(file))
