"""The recompiles that a healthy program makes once, on its way to compiles that serve all its calls."""

from collections.abc import Mapping, Sequence

from compdbg.analysis.diagnose.misses import Miss, most_in_a_frame, pinned_value, subjects_of
from compdbg.analysis.diagnose.rules import Rule, words_for
from compdbg.shapes import Scalar, names

MAX_MISSES = 2
"""In one frame. A size can become 1, and then symbolic."""


def _falls_to_one(miss: Miss) -> bool:
    before = miss.closest.example if miss.closest else {}
    sizes = (
        name for name, value in miss.compile.example.items() if value == 1 and ".size(" in name and names.split(name)
    )
    return any(not names.is_bookkeeping(name) and before.get(name, 1) not in (0, 1) for name in sizes)


def _fills_a_cache(miss: Miss) -> bool:
    """A flag within an argument was set, and that argument now holds tensors which it lacked before."""
    guard, before = miss.guards[0], miss.closest.example if miss.closest else {}
    argument, dot, _ = next(iter(subjects_of([guard])), "").partition(".")
    new = (name for name in miss.compile.example if name not in before and names.split(name))
    return bool(dot) and pinned_value(guard) is False and any(name.startswith(f"{argument}.") for name in new)


def _is_about_mode(miss: Miss) -> bool:
    return any(name.rpartition(".")[2] in ("grad_enabled", "training") for name in subjects_of(miss.guards[:1]))


def _optional_arguments(miss: Miss) -> tuple[str, ...]:
    """Those that only one of the two calls gave: as a keyword, or as anything but `None`."""
    if keys := (*miss.came, *miss.went):
        return keys if all(key.isidentifier() for key in keys) else ()
    guard, before = miss.guards[0], miss.closest.example if miss.closest else {}
    name = next(iter(guard.reads or subjects_of([guard])), "").removesuffix(".*")
    return (name,) if name.isidentifier() and _is_none(name, before) != _is_none(name, miss.compile.example) else ()


def _is_none(name: str, values: Mapping[str, Scalar]) -> bool:
    return name in values and values[name] is None


def _was_pinned(miss: Miss) -> bool:
    """A symbolic size is pinned too where it has to equal one that is still static."""
    return miss.guards[0].cause == "static" or pinned_value(miss.guards[0]) is not None


_RULES = (
    Rule(
        "a size turns symbolic",
        lambda miss: _was_pinned(miss) and miss.turns_symbolic,
        says="That happens once, when a size first changes.",
    ),
    Rule(
        "prefill and then decode, or a batch of one",
        lambda miss: (miss.guards[0].cause != "decision" or _was_pinned(miss)) and _falls_to_one(miss),
        says="A size of 1, as in a step of decoding, gets its own compile once.",
    ),
    Rule(
        "a cache that the first call fills", _fills_a_cache, says="An empty cache and a filled one each compile once."
    ),
    Rule("training and then evaluation", _is_about_mode, says="Training and evaluation each compile once."),
    Rule("an optional argument", _optional_arguments, says="Calls with it and calls without it each compile once."),
)


def why_healthy(causes: Sequence[Sequence[Miss]]) -> list[str | None]:
    """For the misses of each cause; None unless every one of them is to be expected.

    A size falls to 1 once for each way of calling the function, such as with and without a mask. So a cause may
    strike more often than `MAX_MISSES`, as long as all the frame's other recompiles are healthy too.
    """
    said = [[_why(miss) for miss in misses] for misses in causes]
    troubled = {
        miss.compile.frame for misses, words in zip(causes, said, strict=True) if not all(words) for miss in misses
    }

    def is_bounded(misses: Sequence[Miss]) -> bool:
        if most_in_a_frame(misses) <= MAX_MISSES:
            return True
        arguments = {name for miss in misses for name in _optional_arguments(miss)}
        return len(arguments) <= MAX_MISSES and troubled.isdisjoint(miss.compile.frame for miss in misses)

    return [words[0] if all(words) and is_bounded(misses) else None for misses, words in zip(causes, said, strict=True)]


def _why(miss: Miss) -> str | None:
    return words_for(miss, _RULES).says if miss.failed and not miss.compile.skipped else None
