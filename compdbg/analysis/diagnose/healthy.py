"""The recompiles that a healthy program makes once, on its way to compiles that serve all its calls."""

from collections.abc import Sequence

from compdbg.analysis.diagnose.misses import Miss, most_in_a_frame, pinned_value, subjects_of
from compdbg.analysis.diagnose.rules import Rule, words_for
from compdbg.shapes import names

MAX_MISSES = 2
"""In one frame. A size can become 1, and then symbolic."""


def _falls_to_one(miss: Miss) -> bool:
    before = miss.closest.example if miss.closest else {}
    sizes = (
        name for name, value in miss.compile.example.items() if value == 1 and ".size(" in name and names.split(name)
    )
    return any("._" not in name and before.get(name, 1) not in (0, 1) for name in sizes)


def _fills_a_cache(miss: Miss) -> bool:
    """A flag within an argument was set, and that argument now holds tensors which it lacked before."""
    guard, before = miss.guards[0], miss.closest.example if miss.closest else {}
    argument, dot, _ = next(iter(subjects_of([guard])), "").partition(".")
    new = (name for name in miss.compile.example if name not in before and names.split(name))
    return bool(dot) and pinned_value(guard) is False and any(name.startswith(f"{argument}.") for name in new)


def _is_about_mode(miss: Miss) -> bool:
    return any(name.rpartition(".")[2] in ("grad_enabled", "training") for name in subjects_of(miss.guards[:1]))


_RULES = (
    Rule(
        "a size turns symbolic",
        lambda miss: miss.guards[0].cause == "static" and miss.turns_symbolic,
        says="That happens once, when a size first changes.",
    ),
    Rule(
        "prefill and then decode, or a batch of one",
        lambda miss: miss.guards[0].cause != "decision" and _falls_to_one(miss),
        says="A size of 1, as in a step of decoding, gets its own compile once.",
    ),
    Rule(
        "a cache that the first call fills", _fills_a_cache, says="An empty cache and a filled one each compile once."
    ),
    Rule("training and then evaluation", _is_about_mode, says="Training and evaluation each compile once."),
)


def why_healthy(misses: Sequence[Miss]) -> str | None:
    """For the misses that have one cause; None unless every one of them is to be expected."""
    said = [words_for(each, _RULES).says if each.failed else None for each in misses]
    return said[0] if all(said) and most_in_a_frame(misses) <= MAX_MISSES else None
