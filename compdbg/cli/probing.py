"""The commands that run the program again in workers."""

import importlib
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import Any, get_args

import click

from compdbg.cli.options import (
    check_option,
    function_option,
    input_command,
    json_option,
    parse_ranges,
    parse_settings,
    set_option,
    timeout_option,
    trust_option,
)
from compdbg.cli.output import answer, status_line
from compdbg.cli.programs import GivenInput, open_input
from compdbg.errors import CompdbgError
from compdbg.formats.patches import write_rewrites
from compdbg.model.kinds import Depth, Mode
from compdbg.model.results.fix import Fixes
from compdbg.model.results.sizemap import SizeMap
from compdbg.model.text import printable


@input_command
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
    source: GivenInput,
    settings: tuple[str, ...],
    mode: Mode,
    depth: Depth,
    function: str | None,
    timeout: float | None,
    trust: bool,
    as_json: bool,
) -> None:
    """Really compile and run a call at other sizes, in a worker."""
    sizes = parse_settings(settings)
    recording = open_input(source, trust, to_probe=True)
    with status_line(logs=False) as show:
        outcome = recording.probe(sizes, mode=mode, depth=depth, function=function, timeout=timeout, progress=show)
    answer(outcome, as_json)


@input_command
@click.option(
    "--range",
    "spans",
    multiple=True,
    required=True,
    metavar="NAME=FIRST..LAST[:STEP]",
    help="Such as 'x.size(0)=1..64'. Both ends are included. Or a list, such as 'k=3,5,9'.",
)
@set_option
@function_option
@click.option("--limit", type=click.IntRange(0), default=100, show_default=True, help="The most points to compile at.")
@click.option("--scheduler", metavar="ADDRESS", help="Run the probes on the workers of this Dask scheduler.")
@timeout_option
@trust_option
@json_option
def explore(
    source: GivenInput,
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
    ranges, sizes = parse_ranges(spans), parse_settings(settings)
    if twice := ranges.keys() & sizes.keys():
        raise CompdbgError(f"{min(twice)} is given twice")
    ranges |= {name: tuple(value) if isinstance(value, list) else value for name, value in sizes.items()}
    with _executor(scheduler) as executor:
        recording = open_input(source, trust, to_probe=True)
        with status_line() as show:
            size_map = recording.explore(
                ranges,
                executor=executor,
                function=function,
                limit=limit,
                timeout=timeout,
                progress=lambda partial: show(_so_far(partial)),
            )
    answer(size_map, as_json)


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


@input_command
@click.option(
    "--calls",
    required=True,
    type=click.Path(exists=True, dir_okay=False),
    metavar="FILE",
    help="CSV or JSON, with size names as its header or keys.",
)
@click.option(
    "--mode",
    type=click.Choice(["fresh", "replay"]),
    default="fresh",
    help="Start from an empty cache (the default), or after the recorded calls.",
)
@click.option("--buckets", type=int, default=8, show_default=True, help="The most compiles to plan padding for.")
@click.option("--limit", type=click.IntRange(0), default=100, show_default=True, help="The most rows to compile at.")
@function_option
@timeout_option
@trust_option
@json_option
def forecast(source: GivenInput, calls: str, trust: bool, as_json: bool, **options: Any) -> None:
    """Say at which of some calls torch would compile, and how to warm it up."""
    recording = open_input(source, trust, to_probe=True)
    with status_line() as show:
        found = recording.forecast(calls, progress=show, **options)
    answer(found, as_json)


@input_command
@set_option
@function_option
@timeout_option
@trust_option
@json_option
def profile(source: GivenInput, settings: tuple[str, ...], trust: bool, as_json: bool, **options: Any) -> None:
    """Time a call eagerly and compiled, and show its slowest lines and kernels."""
    sizes = parse_settings(settings)
    recording = open_input(source, trust, to_probe=True)
    with status_line(logs=False) as show:
        found = recording.profile(sizes, progress=show, **options)
    answer(found, as_json)


@input_command
@click.option("--finding", type=int, metavar="N", help="Work on the finding at this position, counted from 0.")
@click.option("--all", "whole", is_flag=True, help="Look for one patch that cures every finding.")
@click.option("--rerun", is_flag=True, help="Run the whole program again, even where a replay of its calls would do.")
@click.option("--apply", "applies", is_flag=True, help="Write the first fix into your files, if it is verified.")
@check_option
@function_option
@trust_option
@json_option
def advise(
    source: GivenInput,
    finding: int | None,
    whole: bool,
    rerun: bool,
    applies: bool,
    check: bool,
    function: str | None,
    trust: bool,
    as_json: bool,
) -> None:
    """Try changes against the recorded calls, and print those that work. Ctrl-C prints what has been found."""
    if finding is not None and (whole or function):
        raise CompdbgError(f"--finding cannot go with {'--all' if whole else '--function'}")
    recording = open_input(source, trust, check, to_probe=True)
    with status_line() as show:
        fixes = recording.advise(function, show, finding=finding, all=whole, rerun=rerun)
    answer(fixes, as_json)
    for title, patch in () if as_json else _patches(fixes):
        click.echo(printable(f"\n{title}:\n\n{patch}".replace("\r\n", "\n")), nl=False)
    if applies and (fixes.why_none == "not_needed" or not recording.findings):
        click.echo("compdbg: nothing was written, since nothing needs fixing", err=True)
    elif applies:
        click.echo(printable(f"compdbg: wrote the first fix into {', '.join(_applied(fixes))}"), err=True)


def _patches(fixes: Fixes) -> Iterator[tuple[str, str]]:
    if fixes and fixes[0].patch:
        yield f"the first fix as a patch{' (--json has those of the others)' * (len(fixes) > 1)}", fixes[0].patch
    if library := next((each.library_patch for each in fixes if each.library_patch), None):
        yield "the patch for the library, to apply to a checkout of it or to send to its authors", library


def _applied(fixes: Fixes) -> list[str]:
    if not fixes or not fixes[0].verified:
        raise CompdbgError("nothing was written, since there is no verified fix")
    if fixes[0].library_patch or not fixes[0].rewrites:
        why = "changes an installed package" if fixes[0].library_patch else "is no edit of a Python file"
        raise CompdbgError(f"nothing was written, since the first fix {why}")
    write_rewrites(fixes[0].rewrites)
    return [each.file for each in fixes[0].rewrites]
