"""The arguments that several commands share."""

import ast
import re
from collections.abc import Sequence

import click

from compdbg.errors import CompdbgError

input_argument = click.argument("source", metavar="INPUT")
json_option = click.option("--json", "as_json", is_flag=True, help="Answer in JSON.")
function_option = click.option("--function", metavar="NAME", help="The compiled function, where there are several.")
check_option = click.option("--check", is_flag=True, help="Compare results and gradients with eager mode.")
trust_option = click.option("--trust", is_flag=True, help="Run the code that a bundle holds.")
set_option = click.option(
    "--set", "settings", multiple=True, metavar="NAME=VALUE", help="Such as x=2,3,64,64, 'x.size(0)=8' or k=7."
)


def parse_settings(settings: Sequence[str]) -> dict[str, object]:
    sizes: dict[str, object] = {}
    for setting in settings:
        name, _, text = (part.strip() for part in setting.rpartition("="))
        if not name or not text:
            raise CompdbgError(f"--set takes NAME=VALUE, such as 'x.size(0)=8', not {setting!r}")
        sizes[name] = _value(text)
    return sizes


def _value(text: str) -> object:
    if re.fullmatch(r"[1-9]\d*(x\d+)+", text):
        text = text.replace("x", ",")
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return float(text) if text in ("inf", "-inf", "nan") else text
