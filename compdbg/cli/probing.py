"""`compdbg probe` and `compdbg explore`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from compdbg.cli.options import (
    function_option,
    input_argument,
    json_option,
    parse_settings,
    set_option,
    trust_option,
)
from compdbg.cli.programs import open_input

timeout_option = click.option(
    "--timeout", type=click.FloatRange(0, min_open=True), metavar="SECONDS", help="The time limit of one probe."
)


@click.command()
@input_argument
@set_option
@click.option(
    "--mode",
    type=click.Choice(["replay", "fresh", "static"]),
    default="replay",
    help="Make the recorded calls first (the default), start from nothing, or make every size concrete.",
)
@function_option
@timeout_option
@trust_option
@json_option
def probe(
    source: str,
    settings: tuple[str, ...],
    mode: str,
    function: str | None,
    timeout: float | None,
    trust: bool,
    as_json: bool,
) -> None:
    """Really compile and run a call at other sizes, in a worker."""
    from compdbg.ui.answers import dumps, finding_json, pick

    sizes = parse_settings(settings)
    recording = open_input(source, trust, to_probe=True)
    with status_line() as show:
        outcome = recording.probe(sizes, mode=mode, function=function, timeout=timeout, progress=show)
    answer = {
        **pick(outcome, "outcome", "same_as_recorded"),
        "findings": [finding_json(finding) for finding in outcome.findings],
        **pick(outcome, "verified", "values", "depth", "message", "function", "sizes", "mode", "seconds"),
    }
    click.echo(dumps(answer) if as_json else str(outcome))


@contextmanager
def status_line() -> Iterator[Callable[[str], None]]:
    """Shows what is going on where standard error is a terminal."""

    def show(text: str) -> None:
        if sys.stderr.isatty():
            click.echo(f"\r\x1b[K{text}", err=True, nl=False)

    try:
        yield show
    finally:
        show("")
