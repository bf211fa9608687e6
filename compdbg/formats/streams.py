"""Turns the bytes of a file into lines of text, however they were packed and encoded."""

import bz2
import codecs
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

from compdbg.errors import CompdbgError

MAX_LINE_CHARACTERS = 2**26
MAX_EXPANSION = 200
"""Real logs and bundles shrink by 10 to 40 times."""
EXPANSION_ALLOWANCE = 2**26
"""Up to this many bytes, anything may expand by more."""

_OPENERS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"BZh9": bz2.open, b"\xfd7zXZ": lzma.open}
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_HEAD = 4096


class Stream(io.RawIOBase):
    """Reads a file or a pipe once, and shows how it starts before that."""

    def __init__(self, source: IO[bytes], label: str, packed: "Stream | None" = None) -> None:
        self.label = label
        self.position = 0
        self.cut_short = False
        """The packed data ended early or is damaged, so only what came before was read."""
        self._source, self._packed = source, packed
        self.head = b""
        while len(self.head) < _HEAD and (more := self._take(_HEAD - len(self.head))):
            self.head += more

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        chunk = self.head[self.position : self.position + len(buffer)] or self._take(len(buffer))
        buffer[: len(chunk)] = chunk
        self.position += len(chunk)
        if self._packed and self.position > max(EXPANSION_ALLOWANCE, MAX_EXPANSION * self._packed.position):
            raise CompdbgError(f"{self.label} unpacks to more than the limit of {MAX_EXPANSION} times its size")
        return len(chunk)

    def _take(self, size: int) -> bytes:
        if self._packed is None:
            return self._source.read(size)
        try:
            # `read` would lose what it had unpacked when it meets the damage.
            return b"" if self.cut_short else bytes(self._source.read1(size))  # type: ignore[attr-defined]
        except (EOFError, OSError, zlib.error, lzma.LZMAError):
            self.cut_short = True
            return b""

    def unpacked(self) -> "Stream":
        """What it holds, if it is compressed; else itself."""
        opener = next((opener for magic, opener in _OPENERS.items() if self.head.startswith(magic)), None)
        return self if opener is None else Stream(opener(io.BufferedReader(self)), self.label, self)

    @property
    def encoding(self) -> str | None:
        """None if it is not text."""
        head = self.head
        if marked := next((name for mark, name in _BOMS if head.startswith(mark)), None):
            return marked
        even, odd = head[0::2].count(0), head[1::2].count(0)
        if max(even, odd) > len(head) / 4 and min(even, odd) < len(head) / 50:
            return "utf-16-le" if odd > even else "utf-16-be"
        controls = sum(byte < 8 or 14 <= byte < 27 for byte in head)
        return None if controls > max(4, len(head) / 50) else "utf-8-sig"

    def lines(self) -> Iterator[str]:
        """Each without its ending, whichever kind that is."""
        text = io.TextIOWrapper(io.BufferedReader(self, 2**16), self.encoding, errors="replace")
        begun: list[str] = []
        length = 0
        while chunk := text.read(2**18):
            *ended, rest = chunk.split("\n")
            if ended:
                ended[0] = "".join([*begun, ended[0]])
                begun, length = [], 0
                yield from ended
            begun.append(rest)
            length += len(rest)
            if length > MAX_LINE_CHARACTERS:
                raise CompdbgError(f"{self.label} has a line of over {MAX_LINE_CHARACTERS >> 20} million characters")
        if length:
            yield "".join(begun)
