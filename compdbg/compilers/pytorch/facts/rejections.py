"""Ties torch's reasons for a recompile to the guards that they name. It needs no torch, so it serves logs too."""

import re
from collections.abc import Iterable, Mapping, Sequence

from compdbg.compilers.pytorch.facts.guard_text import ReadGuard, split_comment, without_scope
from compdbg.model.compile import Rejection
from compdbg.shapes import Scalar, truth, variables

MAX_REASON = 400

_REASON = re.compile(r"(?:(!?[\d/]{3,30}): )?(.*)")
_OWN_WORDS = tuple(
    (re.compile(pattern), key)
    for pattern, key in (
        (r"tensor '(.+?)' (size|stride) mismatch at index (\d+)", r"\2 \1 \3"),
        (r"tensor '(.+?)' (rank|dtype|requires_grad|device index|dispatch key set) mismatch", r"\2 \1"),
        (r"expected type of '(.+?)' to be (?:a tensor type|<class)", r"class \1"),
        (r"(?:tensor|expected type of) '(.+?)' (?:[a-z_ ]+ mismatch|to be)", r"tensor \1"),
        (r"Cache line invalidated because (.+) got deallocated", r"dead \1"),
        (r"Duplicate tensors? found", "aliasing"),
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


def closest_first(
    rejected: Iterable[tuple[str, Sequence[ReadGuard], str, tuple[int, ...]]],
    guards: Sequence[ReadGuard],
    values: Mapping[str, Scalar],
) -> tuple[Rejection, ...]:
    """`guards` and `values` are those of the new compile, and `rejected` has the latest compile first: each
    one's id and guards, torch's words on it, and the guards that those name.

    The closest reads the same objects as the new one, so it went through the same code: a step of decoding is
    compared with other such steps, and not with the prefill. After that, it is the one in which least has changed.
    """
    own = _objects(guards)
    ranked = []
    for id, theirs, words, blamed in rejected:
        truths = [None if read.guard.expr is None else truth(read.guard.expr, values) for read in theirs]
        # torch names a whole chain such as `2 <= n <= 8`, of which we keep each link.
        named = tuple(i for i in blamed if truths[i] is False) or tuple(i for i in blamed if not truths[i])
        failing = [read.guard for read, holds in zip(theirs, truths, strict=True) if holds is False]
        changed = {name for guard in failing if guard.cause != "layout" for name in variables(guard.expr or 0)}
        unseen = not any(truths[index] is False for index in named)
        distance = (len(own ^ _objects(theirs)) if own and theirs else 0, len(changed) + unseen, unseen)
        ranked.append((distance, Rejection(id, words[:MAX_REASON], named or blamed)))
    return tuple(rejection for _, rejection in sorted(ranked, key=lambda pair: pair[0]))


def _objects(guards: Sequence[ReadGuard]) -> set[str]:
    return {name for read in guards if read.claims for name in read.guard.reads}
