"""`compdbg run`."""

from pathlib import Path

import click

from compdbg.cli.options import check_option
from compdbg.cli.programs import record_program


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "-o", "--output", metavar="OUT", help="Where to save the recording. [default: SCRIPT's name, as .compdbg]"
)
@check_option
@click.option("--cold", is_flag=True, help="Compile again what a cache would have served.")
@click.option("-m", "is_module", is_flag=True, help="SCRIPT is the name of a module.")
@click.argument("script")
@click.argument("arguments", metavar="[ARGS]...", nargs=-1, type=click.UNPROCESSED)
def run(output: str | None, check: bool, cold: bool, is_module: bool, script: str, arguments: tuple[str, ...]) -> int:
    """Run a script, report on it and save the recording.

    The report goes to standard error, and the exit status is the script's.
    """
    from compdbg.bundle.saving import check_destination

    name = output or f"{script if is_module else Path(script).stem}.compdbg"
    destination = check_destination(name).absolute()
    recording, status = record_program(script, arguments, is_module=is_module, cold=cold, check=check)
    click.echo(f"\n{recording}", err=True)
    recording.save(destination)
    click.echo(f"Saved {name}", err=True)
    return status
