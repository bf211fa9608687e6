"""The frames of a logged stack, as the model's sources."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from compdbg.compilers.pytorch.facts import stacks
from compdbg.compilers.pytorch.facts.sources import plain_name
from compdbg.compilers.pytorch.facts.stacks import Place
from compdbg.compilers.pytorch.logs import paths
from compdbg.model import Source

MAX_LINE_TEXT = 1000
_LOWERINGS = ("torch/_inductor/lowering.py", "torch/_inductor/kernel/")


def frame(file: str, line: int, function: str | None = None, text: str | None = None) -> Source:
    """A path within torch starts at `torch/`, as in a live recording."""
    label = paths.label(file)
    package = stacks.package_of(paths.rooted(label))
    return Source(label, line, (text or "").strip()[:MAX_LINE_TEXT] or None, function, package)


def shown(source: Source | None) -> Source | None:
    """With the name that the user gave the function."""
    if source is None or source.function is None:
        return source
    return replace(
        source,
        function=plain_name(source.function)
        .removeprefix("<resume in ")
        .removesuffix(">" * source.function.startswith("<resume")),
    )


def places(frames: Iterable[Source]) -> list[Place]:
    return [_place(each) for each in frames]


def users_frame(frames: Sequence[Source]) -> Source | None:
    """The user's innermost line."""
    return shown(next((each for each in reversed(frames) if is_users(each)), None))


def quoted_in(text: str) -> Source | None:
    """The user's innermost line in a stack that a message quotes."""
    found = re.finditer(r'File "([^"\n]+)", line (\d{1,9}), in (\S+)(?:\n {4,}(.*))?', text)
    return users_frame([frame(each[1], int(each[2]), each[3], each[4]) for each in found])


def compilers_frame(frames: Sequence[Source]) -> Source | None:
    """The innermost line that made a decision of its own."""
    asked = (each for each in reversed(frames) if stacks.is_compilers(_place(each)))
    return next((each for each in asked if not each.file.startswith("torch/_logging/")), None)


def lowerings(frames: Sequence[Source]) -> tuple[str, ...]:
    """The functions of Inductor's lowerings on a stack. Most are named after their ops."""
    return tuple(each.function or "" for each in frames if each.file.startswith(_LOWERINGS))


def is_users(source: Source) -> bool:
    return stacks.is_users(_place(source).file) and source.file != "<string>"


def _place(source: Source) -> Place:
    return Place(paths.rooted(source.file), source.line, source.function or "")
