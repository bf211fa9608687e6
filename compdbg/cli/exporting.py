"""`compdbg export`."""

import click

from compdbg.cli.options import input_argument
from compdbg.cli.programs import open_input


@click.command()
@input_argument
@click.option("-o", "--output", metavar="OUT", required=True, help="The file to write; its suffix picks the format.")
def export(source: str, output: str) -> None:
    """Save a recording as a bundle, a page or a graph."""
    from compdbg.bundle.saving import check_destination

    destination = check_destination(output).absolute()
    open_input(source).save(destination)
    click.echo(f"Saved {output}", err=True)
