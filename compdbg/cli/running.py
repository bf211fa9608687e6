"""`compdbg run`."""

from pathlib import Path

import click

from compdbg.cli.options import check_option, no_source_option, values_option
from compdbg.cli.programs import record_program
from compdbg.errors import CompdbgError
from compdbg.failing import for_this_rank, matching
from compdbg.model import KINDS

_OWN_OPTIONS = ("--fail-on", "--check", "--cold", "--no-source")
"""Those that a script is unlikely to have itself."""


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "-o", "--output", metavar="OUT", help="Where to save the recording. [default: SCRIPT's name, as .compdbg]"
)
@check_option
@click.option("--cold", is_flag=True, help="Compile again what a cache would have served.")
@click.option(
    "--fail-on",
    multiple=True,
    metavar="KIND",
    type=click.Choice(KINDS),
    help="Exit with 1 if there is a finding of this kind, such as recompile or graph_break.",
)
@values_option
@no_source_option
@click.option("-m", "is_module", is_flag=True, help="SCRIPT is the name of a module.")
@click.argument("script")
@click.argument("arguments", metavar="[ARGS]...", nargs=-1, type=click.UNPROCESSED)
def run(
    output: str | None,
    check: bool,
    cold: bool,
    fail_on: tuple[str, ...],
    values: bool,
    no_source: bool,
    is_module: bool,
    script: str,
    arguments: tuple[str, ...],
) -> int:
    """Run a script, report on it and save the recording.

    The report goes to standard error, and the exit status is the script's. Under torchrun, each rank saves its own.
    """
    from compdbg.bundle.saving import check_destination

    name = for_this_rank(output or f"{script if is_module else Path(script).stem}.compdbg")
    destination = check_destination(name).absolute()
    if destination.exists() and Path(script).exists() and destination.samefile(script):
        raise CompdbgError(f"{name} is the script itself; choose another name")
    recording, status = record_program(script, arguments, is_module=is_module, cold=cold, check=check)
    click.echo(f"\n{recording}", err=True)
    reproduction = recording.save(destination, values=values, source=not no_source)
    click.echo(f"Saved {name}" + (f"\n{reproduction}" if reproduction else ""), err=True)
    if misplaced := [word for word in _OWN_OPTIONS if any(each.partition("=")[0] == word for each in arguments)]:
        click.echo(f"compdbg: {misplaced[0]} went to the script. As an option of compdbg, it goes before it.", err=True)
    if status == 0 and (found := matching(recording.findings, fail_on)):
        click.echo(f"compdbg: --fail-on matches {found[0].title}", err=True)
        return 1
    return status
