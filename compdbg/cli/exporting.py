"""`compdbg export`."""

import os

import click

from compdbg.cli.options import check_option, input_command, no_source_option, trust_option, values_option
from compdbg.cli.output import answer, status_line
from compdbg.cli.programs import GivenInput, open_input
from compdbg.errors import CompdbgError


@input_command
@click.option("-o", "--output", metavar="OUT", required=True, help="The file to write; its suffix picks the format.")
@check_option
@values_option
@no_source_option
@trust_option
def export(source: GivenInput, output: str, check: bool, values: bool, no_source: bool, trust: bool) -> None:
    """Save a recording in another form.

    OUT is a bundle (.compdbg), a page (.html), a reproducer (.py, .ipynb), a bug report (.md) or a graph (.dot, .svg).
    A reproducer is cut down and run before it is saved, unless INPUT is a bundle or a log that you do not --trust.
    """
    from compdbg.api.saving import check_destination

    destination = check_destination(output).absolute()
    if (
        destination.suffix != ".compdbg"
        and destination.exists()
        and os.path.exists(source.source)
        and destination.samefile(source.source)
    ):
        raise CompdbgError(f"{output} is the input itself; choose another name")
    recording = open_input(source, trust, check)
    with status_line() as show:
        reproduction = recording.save(destination, values=values, source=not no_source, progress=show)
    click.echo(f"Saved {output}", err=True)
    if reproduction is not None:
        answer(reproduction, as_json=False)
