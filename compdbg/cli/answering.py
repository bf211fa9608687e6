"""The commands that only read recordings: `report`, `whatif` and `diff`."""

import click

from compdbg.cli.options import check_option, function_option, input_command, json_option, parse_settings, set_option
from compdbg.cli.output import answer
from compdbg.cli.programs import GivenInput, open_input
from compdbg.errors import CompdbgError


@input_command
@check_option
@json_option
def report(source: GivenInput, check: bool, as_json: bool) -> None:
    """Print the findings, worst first."""
    recording = open_input(source, check=check)
    answer(recording.run if as_json else recording, as_json)


@input_command
@set_option
@function_option
@json_option
def whatif(source: GivenInput, settings: tuple[str, ...], function: str | None, as_json: bool) -> None:
    """Predict from the guards what a call at other sizes would do."""
    sizes = parse_settings(settings)
    answer(open_input(source).whatif(sizes, function=function), as_json)


@click.command()
@click.argument("before", metavar="INPUT")
@click.argument("after", metavar="INPUT")
@check_option
@json_option
def diff(before: str, after: str, check: bool, as_json: bool) -> None:
    """Compare two recordings: findings, compiles, guards, graphs and times."""
    from compdbg.api.recording import diff as compare

    if before == after == "-":
        raise CompdbgError("standard input can be only one of the two")
    answer(compare(*(open_input(source, check=check) for source in (before, after))), as_json)
