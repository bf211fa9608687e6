"""`compdbg probe` and `compdbg explore`."""

import importlib
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import get_args

import click

from compdbg.cli.options import (
    TAKES_FLAGS,
    flags_argument,
    function_option,
    input_argument,
    json_option,
    parse_ranges,
    parse_settings,
    set_option,
    trust_option,
)
from compdbg.cli.programs import open_input
from compdbg.errors import CompdbgError
from compdbg.model.outcome import Depth, Mode
from compdbg.model.sizemap import SizeMap

timeout_option = click.option(
    "--timeout", type=click.FloatRange(0, min_open=True), metavar="SECONDS", help="The time limit of one probe."
)


@click.command(context_settings=TAKES_FLAGS)
@input_argument
@flags_argument
@set_option
@click.option(
    "--mode",
    type=click.Choice(get_args(Mode)),
    default="replay",
    help="Make the recorded calls first (the default), start from nothing, or make every size concrete.",
)
@click.option(
    "--depth",
    type=click.Choice(get_args(Depth)),
    default="run",
    help="Compile and run the whole call (the default), or lower only the node that failed.",
)
@function_option
@timeout_option
@trust_option
@json_option
def probe(
    source: str,
    flags: tuple[str, ...],
    settings: tuple[str, ...],
    mode: Mode,
    depth: Depth,
    function: str | None,
    timeout: float | None,
    trust: bool,
    as_json: bool,
) -> None:
    """Really compile and run a call at other sizes, in a worker."""
    from compdbg.model.answers import dumps, finding_json, pick

    sizes = parse_settings(settings)
    recording = open_input(source, trust, to_probe=True, flags=flags)
    with status_line() as show:
        outcome = recording.probe(sizes, mode=mode, depth=depth, function=function, timeout=timeout, progress=show)
    answer = {
        **pick(outcome, "outcome", "same_as_recorded"),
        "findings": [finding_json(finding) for finding in outcome.findings],
        **pick(outcome, "verified", "values", "depth", "message", "function", "sizes", "mode", "seconds"),
    }
    click.echo(dumps(answer) if as_json else str(outcome))


@click.command(context_settings=TAKES_FLAGS)
@input_argument
@flags_argument
@click.option(
    "--range",
    "spans",
    multiple=True,
    required=True,
    metavar="NAME=FIRST..LAST[:STEP]",
    help="Such as 'x.size(0)=1..64'. Both ends are included.",
)
@set_option
@function_option
@click.option("--limit", type=click.IntRange(0), default=100, show_default=True, help="The most points to compile at.")
@click.option("--scheduler", metavar="ADDRESS", help="Run the probes on the workers of this Dask scheduler.")
@timeout_option
@trust_option
@json_option
def explore(
    source: str,
    flags: tuple[str, ...],
    spans: tuple[str, ...],
    settings: tuple[str, ...],
    function: str | None,
    limit: int,
    scheduler: str | None,
    timeout: float | None,
    trust: bool,
    as_json: bool,
) -> None:
    """Map which sizes reuse a compile, recompile or fail. Ctrl-C prints what has been found."""
    from compdbg.model.answers import dumps, pick

    ranges, sizes = parse_ranges(spans), parse_settings(settings)
    if twice := ranges.keys() & sizes.keys():
        raise CompdbgError(f"{min(twice)} is given twice")
    ranges |= {name: tuple(value) if isinstance(value, list) else value for name, value in sizes.items()}
    with _executor(scheduler) as executor:
        recording = open_input(source, trust, to_probe=True, flags=flags)
        with status_line() as show:
            size_map = recording.explore(
                ranges,
                executor=executor,
                function=function,
                limit=limit,
                timeout=timeout,
                progress=lambda partial: show(_so_far(partial)),
            )
    keys = ("condition", "count", "example", "compile", "outcome", "tried", "verdict", "compiles", "message")
    answer = {
        "probes": size_map.probes,
        "regions": [pick(region, *keys) for region in size_map.regions],
        **pick(size_map, "verified", "complete", "message", "function", "fixed"),
    }
    click.echo(dumps(answer) if as_json else str(size_map))


def _so_far(size_map: SizeMap) -> str:
    known = sum(region.count for region in size_map.regions if region.outcome != "unknown")
    return (
        f"Mapped {known:,} of {sum(region.count for region in size_map.regions):,} points; compiles: {size_map.probes}"
    )


@contextmanager
def _executor(scheduler: str | None) -> Iterator[Executor | None]:
    if scheduler is None:
        yield None
        return
    try:
        distributed = importlib.import_module("distributed")
    except ImportError:
        raise CompdbgError("--scheduler needs Dask; install compdbg with its `dask` extra") from None
    try:
        client = distributed.Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise CompdbgError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from None
    with client:
        yield client.get_executor(pure=False)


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
