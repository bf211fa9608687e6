"""A special case of the diagnosis, with its name, its condition and its words in one place."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple


class Rule(NamedTuple):
    """Its texts are templates, in which `it` stands for the facts that `applies` was given."""

    name: str
    applies: Callable[[Any], object]
    subject: str = ""
    """For the title."""
    says: str = ""
    hint: str = ""


class Words(NamedTuple):
    subject: str | None
    says: str | None
    hints: tuple[str, ...]


def words_for(facts: object, rules: Iterable[Rule]) -> Words:
    """Each text comes from the first rule that applies and has one."""
    texts = [(rule.subject, rule.says, rule.hint) for rule in rules if rule.applies(facts)]
    subject, says, hint = (next((each[at].format(it=facts) for each in texts if each[at]), None) for at in range(3))
    return Words(subject, says, (hint,) if hint else ())
