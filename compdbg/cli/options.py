"""The arguments that several commands share."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import click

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
timeout_option = click.option(
    "--timeout", type=click.FloatRange(0, min_open=True), metavar="SECONDS", help="The time limit of one probe."
)


def input_command(function: Callable[..., Any]) -> click.Command:
    """A command that takes an INPUT, and passes the words that it does not know on to that file's compiler."""
    flags = click.argument("flags", metavar="[COMPILER_FLAGS]...", nargs=-1, type=click.UNPROCESSED)
    source = click.argument("source", metavar="INPUT")
    return click.command(context_settings={"ignore_unknown_options": True})(source(flags(function)))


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
