"""`compdbg advise`."""

import click

from compdbg.cli.options import (
    TAKES_FLAGS,
    check_option,
    flags_argument,
    function_option,
    input_argument,
    json_option,
    trust_option,
)
from compdbg.cli.probing import status_line
from compdbg.cli.programs import open_input


@click.command(context_settings=TAKES_FLAGS)
@input_argument
@flags_argument
@check_option
@function_option
@trust_option
@json_option
def advise(source: str, flags: tuple[str, ...], check: bool, function: str | None, trust: bool, as_json: bool) -> None:
    """Try changes against the recorded calls, and print those that work."""
    from compdbg.model.answers import dumps, pick, source_json
    from compdbg.model.fix import EagerWork, Fixes, NewFinding
    from compdbg.model.text import printable

    def placed(value: NewFinding | EagerWork, *names: str) -> dict[str, object]:
        return {**pick(value, *names), "source": source_json(value.source)}

    recording = open_input(source, trust=trust, check=check, to_probe=True, flags=flags)
    with status_line() as show:
        found = recording.advise(function=function, progress=lambda text: show(printable(text)))
    fixes = found if isinstance(found, Fixes) else Fixes(found)
    if as_json:
        answer = {
            "fixes": [
                {
                    **pick(fix, "summary", "code", "cost", "verified", "patch", "doubt"),
                    "new_findings": [placed(each, "kind", "title") for each in fix.new_findings],
                    "runs_eagerly": [placed(each, "whole_function") for each in fix.runs_eagerly],
                }
                for fix in fixes
            ],
            "rejected": [pick(each, "summary", "reason") for each in fixes.rejected],
            "message": fixes.message,
        }
        click.echo(dumps(answer))
        return
    click.echo(printable(str(fixes) or "No fix was found."))
    if fixes and fixes[0].patch:
        others = " (--json has those of the others)" * (len(fixes) > 1)
        click.echo(
            printable(f"\nthe first fix as a patch{others}:\n\n{fixes[0].patch}".replace("\r\n", "\n")), nl=False
        )
