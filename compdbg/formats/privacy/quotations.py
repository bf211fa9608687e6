"""Makes the source that a message, a traceback or a fix quotes agree with the source that is kept."""

import re
from collections.abc import Iterable

from compdbg.formats.privacy import lone_lines
from compdbg.formats.privacy.frames import frame_of
from compdbg.formats.privacy.kept_source import KeptSource
from compdbg.formats.privacy.masks import words_of
from compdbg.formats.privacy.selection import Need
from compdbg.model.holdings import Plain, Spot

_IN_A_GUARD = re.compile(r"(?<=  # )(?P<code>\S.*?)(?=  # (?P<file>[^\s:#]+):(?P<line>\d{1,9}) in (?P<function>\S+))")
_IN_A_GRAPH = re.compile(
    r"(?P<lead># File: (?P<file>.*?):(?P<line>\d{1,9})(?: in (?P<function>\S+))?, code: )(?P<code>.*)"
)
_SHORTEST_LINE = 8


class Quotations:
    def __init__(self, source: KeptSource, originals: Iterable[str]) -> None:
        """`originals` are the user's texts as they wrote them."""
        self._source, self._whole = source, "\n".join(originals)
        self._words = set(words_of(self._whole))
        changed = [line for line, kept in source.lines.items() if line != kept and len(line) >= _SHORTEST_LINE]
        self._changed = sorted(changed, key=len, reverse=True)

    def frame(self, match: re.Match[str]) -> str:
        """For a match of `frames.FRAME`."""
        spot, code, _ = frame_of(match)
        lines = code.split("\n")
        for offset, line in enumerate(lines):
            if (text := line.lstrip(" |").rstrip()).strip("^~ "):
                lines[offset] = line.replace(text, self._source.line(spot._replace(line=spot.line + offset), text))
        return match[0].removesuffix(code) + "\n".join(lines)

    def prose(self, text: str) -> str:
        """torch writes the user's line into a comment on each guard and each node, and some messages have it too."""
        if "# " in text:
            text = _IN_A_GUARD.sub(self._line, text)
            text = _IN_A_GRAPH.sub(lambda match: match["lead"] + self._line(match), text)
        for line in self._changed:
            text = text.replace(line, self._source.lines[line])
        return text

    def code(self, code: str) -> str:
        """Code in which our own words are mixed with the user's lines, as in a fix."""
        code = lone_lines.without_comment(code, lambda comment: comment in self._whole)
        return lone_lines.with_literals(code, self._literal)

    def marked_code(self, text: str) -> str:
        """Sentences in which backticks mark code."""
        return re.sub(r"`([^`]+)`", lambda match: f"`{self.code(match[1])}`", text)

    def _line(self, match: re.Match[str]) -> str:
        return self._source.line(Spot(match["file"], int(match["line"]), match["function"] or ""), match["code"])

    def _literal(self, value: Plain) -> Plain:
        text = value.decode("latin-1") if isinstance(value, bytes) else str(value)
        is_users = not self._words.isdisjoint(words_of(text))
        return self._source.untraced(Need.RUNS)(value) if is_users else value
