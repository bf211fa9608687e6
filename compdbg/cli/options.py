"""The arguments that several commands share."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import click

from compdbg.cli.programs import GivenInput
from compdbg.errors import CompdbgError
from compdbg.shapes.syntax import value_in

json_option = click.option("--json", "as_json", is_flag=True, help="Answer in JSON.")
function_option = click.option("--function", metavar="NAME", help="The compiled function, where there are several.")
check_option = click.option("--check", is_flag=True, help="Compare results and gradients with eager mode.")
trust_option = click.option("--trust", is_flag=True, help="Run the code that a bundle holds.")
values_option = click.option("--values", is_flag=True, help="Also save all source, strings, inputs and weights.")
no_source_option = click.option(
    "--no-source", is_flag=True, help="Leave out source text, and the code that probes run."
)
set_option = click.option(
    "--set", "settings", multiple=True, metavar="NAME=VALUE", help="Such as x=2,3,64,64, 'x.size(0)=8' or k=7."
)
stop_option = click.option(
    "--stop-after", type=click.IntRange(1), metavar="N", help="End the program after so many compiled calls."
)
timeout_option = click.option(
    "--timeout", type=click.FloatRange(0, min_open=True), metavar="SECONDS", help="The time limit of one probe."
)


class _TakingInput(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """click drops the first `--`, and would leave no sign of where the program's words begin."""
        at = args.index("--") if "--" in args else len(args)
        ctx.meta["after"] = tuple(args[at + 1 :])
        return super().parse_args(ctx, args[:at])


def input_command(function: Callable[..., Any]) -> click.Command:
    """A command whose first parameter takes the words that it does not know, and all that follows `--`."""

    @functools.wraps(function)
    def with_input(words: tuple[str, ...], stop_after: int | None, **options: Any) -> Any:
        after = click.get_current_context().meta["after"]
        if not (words or after):
            raise click.UsageError("Missing argument 'INPUT'.")
        return function(GivenInput(words, after, stop_after), **options)

    words = click.argument("words", metavar="INPUT [-- ARGS...]", nargs=-1, type=click.UNPROCESSED)
    command = click.command(cls=_TakingInput, context_settings={"ignore_unknown_options": True})
    return command(words(stop_option(with_input)))


def parse_settings(settings: Sequence[str]) -> dict[str, object]:
    sizes: dict[str, object] = {}
    for setting in settings:
        name, _, text = (part.strip() for part in setting.rpartition("="))
        if not name or not text:
            raise CompdbgError(f"--set takes NAME=VALUE, such as 'x.size(0)=8', not {setting!r}")
        sizes[name] = value_in(text)
    return sizes


def parse_ranges(texts: Sequence[str]) -> dict[str, object]:
    ranges: dict[str, object] = {}
    for text in texts:
        match = re.fullmatch(r"(.+?)\s*=\s*(-?\d{1,30})\s*\.\.\s*(-?\d{1,30})(?:\s*:\s*([1-9]\d{0,30}))?", text.strip())
        name, _, rest = (part.strip() for part in text.rpartition("="))
        values = [value_in(each.strip()) for each in rest.strip("[]").split(",") if each.strip()]
        if not (match or (name and "," in rest and all(isinstance(each, int | float) for each in values))):
            raise CompdbgError(
                f"--range takes NAME=FIRST..LAST[:STEP] or a list, such as 'x.size(0)=1..64' or 'k=3,5,9', not {text!r}"
            )
        if name in ranges:
            raise CompdbgError(f"{name} is given twice")
        ranges[name] = range(int(match[2]), int(match[3]) + 1, int(match[4] or 1)) if match else values
        if not ranges[name]:
            raise CompdbgError(f"the range of {name} is empty")
    return ranges
