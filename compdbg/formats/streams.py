"""Turns the bytes of a file into lines of text, however they were packed and encoded."""

import io
import itertools
import re
from collections.abc import Iterator
from typing import IO, Any

import webencodings
from xopen import xopen

from compdbg.errors import CompdbgError

MAX_LINE_CHARACTERS = 2**26
MAX_EXPANSION = 200
"""Real logs and bundles shrink by 10 to 40 times."""
EXPANSION_ALLOWANCE = 2**26
"""Up to this many bytes, anything may expand by more."""

_CHUNK = 2**12
"""Where packed data is damaged, the chunk that was being unpacked is lost."""
_ENDING = re.compile(r"\r\n?")


def decoded(content: bytes) -> str:
    """A program's text, however an editor saved it."""
    return _ENDING.sub("\n", webencodings.decode(content, "utf-8")[0])


class Stream:
    """Reads a file or a pipe once, unpacked, and shows how it starts before that."""

    def __init__(self, source: IO[bytes], label: str) -> None:
        self.label = label
        self.cut_short = False
        """The packed data ended early or is damaged, so only what came before was read."""
        self._packed = _Counted(source)
        self._unpacked: Any = xopen(io.BufferedReader(self._packed), "rb", threads=0)
        self._size = 0
        self.head = b""
        while len(self.head) < 4096 and (more := self._take()):
            self.head += more

    def _take(self) -> bytes:
        try:
            chunk: bytes = b"" if self.cut_short else self._unpacked.read(_CHUNK)
        except Exception:  # Each format has errors of its own.
            self.cut_short = True
            return b""
        self._size += len(chunk)
        if self._size > max(EXPANSION_ALLOWANCE, MAX_EXPANSION * self._packed.size):
            raise CompdbgError(f"{self.label} unpacks to more than the limit of {MAX_EXPANSION} times its size")
        return chunk

    def chunks(self) -> Iterator[bytes]:
        return itertools.chain([self.head], iter(self._take, b""))

    @property
    def is_text(self) -> bool:
        start = decoded(self.head[:4096])
        return (
            len(re.findall(r"[\x01-\x07\x0e-\x1a]", start)) <= max(4, len(start) / 50)
            and start.count("\0") < len(start) * 0.8
        )

    def lines(self) -> Iterator[str]:
        """Each without its ending, and without the NULs that pad a file or its wide characters."""
        endings = io.IncrementalNewlineDecoder(None, translate=True)
        begun: list[str] = []
        for text in webencodings.iter_decode(self.chunks(), "utf-8")[0]:
            *ended, rest = endings.decode(text.replace("\0", "")).split("\n")
            if ended:
                yield from ("".join([*begun, ended[0]]), *ended[1:])
                begun = []
            begun.append(rest)
            if sum(map(len, begun)) > MAX_LINE_CHARACTERS:
                raise CompdbgError(f"{self.label} has a line of over {MAX_LINE_CHARACTERS >> 20} million characters")
        yield from filter(None, ["".join(begun)])


class _Counted(io.RawIOBase):
    """It has no name, so xopen goes by the content, and not by a suffix that may be wrong."""

    def __init__(self, source: Any) -> None:
        self._source, self.size = source, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count: int = self._source.readinto(buffer)
        self.size += count
        return count
