"""What a command prints: its progress, and its answer."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from compdbg.model.text import printable


def answer(value: object, as_json: bool) -> None:
    from compdbg.model.answers import dumps

    click.echo(dumps(value) if as_json else printable(str(value)))


@contextmanager
def status_line() -> Iterator[Callable[[str], None]]:
    """Shows what is going on where standard error is a terminal."""

    def show(text: str) -> None:
        if sys.stderr.isatty():
            click.echo(f"\r\x1b[K{printable(text)}", err=True, nl=False)

    try:
        yield show
    finally:
        show("")
