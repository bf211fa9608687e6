"""Where calls wait until the recording ends. It has their real values, so it belongs in a scratch folder."""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

_MAX_REMEMBERED = 1024


class SpooledCall(NamedTuple):
    pid: int
    function: str
    structure: str
    names: Sequence[str]
    """Its inputs in the order of `Call.inputs`, and then its modes."""
    values: Sequence[Any]
    """For a tensor, a list of its sizes and its strides. The strides of a packed one are left out."""


class Spool:
    """A line of JSON for each call. The names that calls share have one line, ahead of the first of those calls."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.damaged = 0
        """How many lines the last reading could not use."""
        self._written: dict[tuple[object, ...], str] = {}

    def add(self, function: str, structure: str, names: tuple[str, ...], values: Sequence[object]) -> None:
        shared, text = (function, structure, names), ""
        if (key := self._written.get(shared)) is None:
            key = hashlib.sha256(repr(shared).encode()).hexdigest()[:16]
            text = f"\n{json.dumps({key: shared})}"
        # A line begins with its break, so that one which a full disk has cut short spoils no other.
        text += f'\n[{os.getpid()},"{key}",{json.dumps(values)}]'
        # One write at the end needs no lock. The file is not kept open, since a program may close every descriptor.
        descriptor = os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            os.write(descriptor, text.encode())
        finally:
            os.close(descriptor)
        if len(self._written) < _MAX_REMEMBERED:
            self._written[shared] = key

    def calls(self) -> Iterator[SpooledCall]:
        shared: dict[str, tuple[str, str, list[str]]] = {}
        self.damaged = 0
        with self.path.open("rb") as file:
            for line in filter(bytes.strip, file):
                try:
                    if isinstance(found := json.loads(line), dict):
                        shared |= found
                    else:
                        yield SpooledCall(found[0], *shared[found[1]], found[2])
                except (ValueError, KeyError):
                    self.damaged += 1
