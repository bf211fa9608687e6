"""`compdbg diff`."""

import click

from compdbg.cli.options import check_option, json_option
from compdbg.cli.programs import open_input
from compdbg.errors import CompdbgError


@click.command()
@click.argument("before", metavar="INPUT")
@click.argument("after", metavar="INPUT")
@check_option
@json_option
def diff(before: str, after: str, check: bool, as_json: bool) -> None:
    """Compare two recordings: findings, compiles, guards, graphs and times."""
    from compdbg.analysis.diff import showing
    from compdbg.api.recording import diff as compare
    from compdbg.model.answers import dumps

    if before == after == "-":
        raise CompdbgError("standard input can be only one of the two")
    result = compare(*(open_input(source, check=check) for source in (before, after)))
    click.echo(dumps(showing.as_json(result)) if as_json else str(result))
