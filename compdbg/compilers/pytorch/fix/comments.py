"""Carries the user's comments into code that a cure writes anew, and moves code without changing its strings."""

import ast
import io
import tokenize
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from compdbg.compilers.pytorch.judge.patch import Position

Part = ast.stmt | ast.expr


class Comment(NamedTuple):
    at: Position
    text: str


def comments_in(code: str) -> list[Comment]:
    return [
        Comment((token.start[0] - 1, len(token.line[: token.start[1]].encode())), token.string)
        for token in _tokens(code)
        if token.type == tokenize.COMMENT
    ]


def comments_lost(old: str, new: str) -> Counter[str]:
    """The comments that `new` has fewer of than `old`."""
    before, after = (Counter(comment.text for comment in comments_in(code)) for code in (old, new))
    return before - after


def reindented(code: str, change: Callable[[str], str]) -> str:
    """Changes each line but the first. One that continues a string, or follows a backslash, stays as it is."""
    lines = code.split("\n")
    held = {index for token in _tokens(code) for index in range(token.start[0] - 1, token.end[0] - 1)}
    held |= {index for index, line in enumerate(lines, 1) if line.endswith("\\")}
    return "\n".join(change(line) if index and line and index not in held else line for index, line in enumerate(lines))


def indented(code: str) -> str:
    return "    " + reindented(code, "    {}".format)


def _tokens(code: str) -> Iterable[tokenize.TokenInfo]:
    """Within brackets any indentation goes, so the code may be a fragment. They add one to each line's number."""
    return tokenize.generate_tokens(io.StringIO(f"(\n{code}\n\n)").readline)


class Comments:
    """The comments of some code, each given to the part that it is about.

    A comment is about the part that it lies within or stands beside, and otherwise about the next one.
    """

    def __init__(self, comments: Iterable[Comment], parts: Sequence[Part]) -> None:
        """`parts` are in the order of the text."""
        self._part_of = {node: part for part in parts for node in ast.walk(part)}
        self._about: dict[Part, list[Comment]] = {part: [] for part in parts}
        for comment in comments:
            beside = [part for part in parts if part.lineno <= comment.at[0] <= (part.end_lineno or 0)]
            later = [part for part in parts if part.lineno > comment.at[0]]
            self._about[beside[-1] if beside else later[0] if later else parts[-1]].append(comment)

    def around(self, node: Part, code: str) -> str:
        """`code` stands for the part that holds `node`, and gets those of that part's comments which it lacks."""
        if (part := self._part_of.get(node)) is None:
            return code
        present, above, beside = Counter(comment.text for comment in comments_in(code)), [], ""
        for comment in self._about[part]:
            if present[comment.text]:
                present[comment.text] -= 1
            elif comment.at[0] == part.end_lineno:
                beside = f"  {comment.text}"
            else:
                above.append(comment.text)
        return "\n".join([*above, code + beside if code else beside.strip()])

    def call(self, function: str, arguments: Sequence[tuple[Part, str]]) -> str:
        """Each argument is its old node and its new text. They share a line if they can."""
        lines = "\n".join(self.around(node, f"{text},") for node, text in arguments)
        if comments_in(lines) or any("\n" in text for _, text in arguments):
            return f"{function}(\n{indented(lines)}\n)"
        return f"{function}({', '.join(text for _, text in arguments)})"
