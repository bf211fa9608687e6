"""Ties torch's reasons for a recompile to the guards that they name. It needs no torch, so it serves logs too."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from compdbg.compilers.pytorch.facts.guard_text import ReadGuard, split_comment, without_scope
from compdbg.model.compile import Rejection
from compdbg.shapes import Scalar, truth, variables

MAX_REASON = 400
MAX_KEYS = 8

Dicts = Mapping[str, Sequence[str]]
"""The names of the items in each dict whose length a guard reads, by Dynamo's name for the dict."""

_KEY_AT = re.compile(r"list\((?:dict\.keys\()?(.*?)(?:\)|\.keys\(\))\)\[\d+\]")
_REASON = re.compile(r"(?:(!?[\d/]{3,30}): )?(.*)")
_OWN_WORDS = tuple(
    (re.compile(pattern), key)
    for pattern, key in (
        (r"tensor '(.+?)' (size|stride) mismatch at index (\d+)", r"\2 \1 \3"),
        (r"tensor '(.+?)' (rank|dtype|requires_grad|device index|dispatch key set) mismatch", r"\2 \1"),
        (r"expected type of '(.+?)' to be (?:a tensor type|<class)", r"class \1"),
        (r"(?:tensor|expected type of) '(.+?)' (?:[a-z_ ]+ mismatch|to be)", r"tensor \1"),
        (r"Cache line invalidated because (.+) got deallocated", r"dead \1"),
        (r"len\((.+)\) != (\d+)$", r"len(\1) == \2"),
        (r"Duplicate tensors? found", "aliasing"),
        (r"'NoneType' object has no attribute '(?:size|stride|storage_offset)'", "view"),
        (r"BACKEND_MATCH", "backend"),
        (r"_(?:has_)?dynamo_\w+ ", "marks"),
    )
)
"""The guards that torch checks in C++ word their own reasons. Any other reason is the guard's code."""


def split_reason(text: str) -> tuple[str | None, str, str]:
    """torch's id of the rejected compile, its words on why, and its comment on them."""
    match = _REASON.match(text[:5000])
    assert match is not None
    return (match[1], *split_comment(match[2]))


def guards_named(words: str, guards: Sequence[ReadGuard]) -> tuple[int, ...]:
    words = without_scope(words)
    keys = {words, *(match.expand(key) for pattern, key in _OWN_WORDS if (match := pattern.match(words)))}
    if words.startswith("GLOBAL_STATE changed: "):
        keys = {f"global {each.partition('(')[0]}" for each in words.split()[2:]}
    return tuple(index for index, read in enumerate(guards) if not keys.isdisjoint(read.keys))


class NotReused(NamedTuple):
    """A compile that torch would not reuse."""

    id: str
    guards: Sequence[ReadGuard]
    dicts: Dicts
    words: str
    blamed: tuple[int, ...]
    """The guards that torch's words name."""


def closest_first(
    rivals: Sequence[NotReused], guards: Sequence[ReadGuard], dicts: Dicts, values: Mapping[str, Scalar]
) -> tuple[Rejection, ...]:
    """`guards`, `dicts` and `values` are those of the new compile, and `rivals` has the latest compile first.

    The closest reads the same objects as the new one, so it went through the same code: a step of decoding is
    compared with other such steps, and not with the prefill. After that, it is the one whose guards differ least.

    torch names only the first guard that fails, and we cannot evaluate all the others. But the new compile's guards
    hold, so another guard on the same thing is taken to fail unless it is seen to pass. A compile that was given up
    has no guards. There the suspects are the guards on whatever torch blamed in any rival.
    """
    objects, holding = _objects(guards), {(read.guard.text, read.claims) for read in guards}
    blamed = (rival.guards[at] for rival in rivals for at in rival.blamed)
    suspects = {name for read in guards or blamed for name in _subjects(read)}

    def is_in_doubt(read: ReadGuard) -> bool:
        return (read.guard.text, read.claims) not in holding and not suspects.isdisjoint(_subjects(read))

    ranked = []
    for rival in rivals:
        truths = [None if read.guard.expr is None else truth(read.guard.expr, values) for read in rival.guards]
        # torch names a whole chain such as `2 <= n <= 8`, of which we keep each link.
        named = tuple(at for at in rival.blamed if truths[at] is False)
        named = named or tuple(at for at in rival.blamed if truths[at] is None) or rival.blamed
        differing = {
            name
            for at, (read, holds) in enumerate(zip(rival.guards, truths, strict=True))
            if at in named or (read.guard.cause != "layout" and (is_in_doubt(read) if holds is None else not holds))
            for name in _subjects(read)
        }
        other_path = len(objects ^ _objects(rival.guards)) if objects and rival.guards else 0
        came, went = _changed_keys(rival, named, dicts)
        rejection = Rejection(rival.id, rival.words[:MAX_REASON], named, came, went)
        ranked.append(((other_path, len(differing) + (not named), not named), rejection))
    return tuple(rejection for _, rejection in sorted(ranked, key=lambda pair: pair[0]))


def _subjects(read: ReadGuard) -> Sequence[str]:
    return variables(read.guard.expr or 0) or read.guard.reads or (read.guard.text,)


def _objects(guards: Sequence[ReadGuard]) -> set[str]:
    return {name for read in guards if read.claims for name in read.guard.reads}


def _changed_keys(rival: NotReused, named: Sequence[int], dicts: Dicts) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The items that a dict has gained and lost, where torch rejected its length or its keys."""
    for read in (rival.guards[at] for at in named):
        for question, _ in read.claims if read.guard.topic in ("length", "keys") else ():
            keyed = _KEY_AT.fullmatch(question.source)
            source = keyed[1] if keyed else question.source
            if source in rival.dicts and source in dicts:
                before, now = rival.dicts[source], dicts[source]
                return _lacking(now, before), _lacking(before, now)
    return (), ()


def _lacking(items: Sequence[str], others: Sequence[str]) -> tuple[str, ...]:
    return tuple(item for item in items if item not in others)[:MAX_KEYS]
