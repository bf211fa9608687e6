"""Finds the literals and the comment in a line of Python that may be any part of a statement, or cut short."""

import re
from collections.abc import Callable

from compdbg.model.holdings import Plain
from compdbg.shapes.syntax import constant_in

_TOKEN = re.compile(
    r"""(?P<string>[rRbBuUfF]{0,2}(?P<quote>'''|\"\"\"|'|")(?P<content>(?:\\.?|(?!(?P=quote))[^\\])*)(?:(?P=quote)|\Z))"""
    r"|(?P<comment>[ \t]*#[^\n]*)|(?P<name>[^\W\d]\w*)|(?P<number>\d[\w.]*(?:(?<=[eE])[+-]\d+)?)",
    re.DOTALL,
)


def without_comment(code: str, goes: Callable[[str], bool] = bool) -> str:
    return _TOKEN.sub(lambda token: "" if token["comment"] and goes(token[0].strip()) else token[0], code)


def names_in(code: str) -> list[str]:
    return [token[0] for token in _TOKEN.finditer(code) if token["name"]]


def with_literals(code: str, shown: Callable[[Plain], Plain]) -> str:
    """`shown` gives the value to write for that of a literal."""

    def respelled(token: re.Match[str]) -> str:
        if not (token["string"] or token["number"]):
            return token[0]
        value = constant_in(token[0])
        if not isinstance(value, Plain):
            value = token["content"] if token["string"] else token[0]
        return token[0] if (kept := shown(value)) == value else repr(kept)

    return _TOKEN.sub(respelled, code)


def with_strings_starred(code: str) -> str:
    """The quotes stay as they are, for a language in which their kind matters."""

    def starred(token: re.Match[str]) -> str:
        return token[0].replace(token["content"], "*" * len(token["content"])) if token["content"] else token[0]

    return _TOKEN.sub(starred, code)
