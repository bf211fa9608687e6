"""`compdbg report` and `compdbg whatif`."""

import click

from compdbg.cli.options import (
    TAKES_FLAGS,
    check_option,
    flags_argument,
    function_option,
    input_argument,
    json_option,
    parse_settings,
    set_option,
)
from compdbg.cli.programs import open_input


@click.command(context_settings=TAKES_FLAGS)
@input_argument
@flags_argument
@check_option
@json_option
def report(source: str, flags: tuple[str, ...], check: bool, as_json: bool) -> None:
    """Print the findings, worst first."""
    from compdbg.model.answers import dumps, report_json

    recording = open_input(source, check=check, flags=flags)
    click.echo(dumps(report_json(recording.run)) if as_json else str(recording))


@click.command(context_settings=TAKES_FLAGS)
@input_argument
@flags_argument
@set_option
@function_option
@json_option
def whatif(source: str, flags: tuple[str, ...], settings: tuple[str, ...], function: str | None, as_json: bool) -> None:
    """Predict from the guards what a call at other sizes would do."""
    from compdbg.model.answers import dumps, prediction_json
    from compdbg.model.text import printable

    sizes = parse_settings(settings)
    prediction = open_input(source, flags=flags).whatif(sizes, function=function)
    click.echo(dumps(prediction_json(prediction)) if as_json else printable(str(prediction)))
