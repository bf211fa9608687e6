"""What a command prints: its progress, and its answer."""

import math
import re
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from compdbg.model.text import printable

_COUNT_SECONDS = 10


def answer(value: object, as_json: bool) -> None:
    from compdbg.model.answers import dumps

    click.echo(dumps(value) if as_json else printable(str(value)))


@contextmanager
def status_line(logs: bool = True) -> Iterator[Callable[[str], None]]:
    """Shows what is going on: in one line of a terminal, and elsewhere in a line for each step if it `logs`."""
    if not sys.stderr.isatty():
        yield _Log().write if logs else lambda text: None
        return
    try:
        yield _overwrite
    finally:
        _overwrite("")


def _overwrite(text: str) -> None:
    # A line that wraps could not be cleared. Under `!`, a notebook poses as a terminal, but has no code for erasing.
    width = shutil.get_terminal_size().columns - 1
    click.echo(f"\r{_one_line(text)[:width]:{width}}\r", err=True, nl=False)


class _Log:
    """Writes each text once. Of a step that only counts up, it writes a line now and then."""

    def __init__(self) -> None:
        self._written: set[str] = set()
        self._times: dict[str, float] = {}

    def write(self, text: str) -> None:
        step, now = re.sub(r"(?<= )[\d,.]+", "", text), time.monotonic()
        if text and text not in self._written and now >= self._times.get(step, -math.inf) + _COUNT_SECONDS:
            self._written.add(text)
            self._times[step] = now
            click.echo(f"compdbg: {_one_line(text)}", err=True)


def _one_line(text: str) -> str:
    return printable(" ".join(text.split()))
