"""`compdbg lab`."""

import os
import subprocess
import sys
from pathlib import Path

import click

from compdbg.cli.programs import open_input


@click.command()
@click.argument("arguments", metavar="[INPUT] [-- JUPYTER_OPTIONS...]", nargs=-1)
def lab(arguments: tuple[str, ...]) -> int:
    """Open JupyterLab, on a recording or a notebook if one is given.

    Any other INPUT is first saved as a bundle in the current folder.
    """
    if arguments and not arguments[0].startswith("-"):
        arguments = (str(_openable(arguments[0])), *arguments[1:])
    command = [sys.executable, "-m", "jupyterlab", *arguments]
    if os.name == "posix":
        # JupyterLab takes this process's place, so that Ctrl-C and signals reach it alone.
        sys.stderr.flush()
        os.execv(sys.executable, command)
    return subprocess.call(command)


def _openable(source: str) -> Path:
    path = Path(source)
    if path.suffix == ".ipynb" and path.is_file():
        return path
    recording = open_input(source)
    if path.suffix == ".compdbg":
        return path
    stem = "input" if source == "-" else path.resolve().stem
    names = (Path(f"{stem}{f'-{number}' if number > 1 else ''}.compdbg") for number in range(1, sys.maxsize))
    bundle = next(name for name in names if not name.exists())
    recording.save(bundle)
    click.echo(f"Saved {bundle}", err=True)
    return bundle
