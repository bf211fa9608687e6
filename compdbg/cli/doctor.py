"""`compdbg doctor`."""

import os
import platform
import shutil
from collections.abc import Iterator
from importlib import metadata

import click

from compdbg.errors import CompdbgError

_PACKAGES = ("compdbg", "torch", "sympy", "jupyterlab", "ipywidgets", "anywidget", "iree-base-compiler", "distributed")


@click.command()
def doctor() -> None:
    """Print versions and which of the hooks into torch work, and try a real compile."""
    sections = {"Versions": _versions(), "Programs": _programs(), "Hooks": _hooks(), "Compiling": _compiles()}
    for heading, rows in sections.items():
        click.echo(heading)
        for name, state in rows:
            click.echo(f"  {name:36}{state}")


def _versions() -> Iterator[tuple[str, str]]:
    yield "python", f"{platform.python_version()} on {platform.system()} {platform.machine()}"
    for package in _PACKAGES:
        try:
            yield package, metadata.version(package)
        except metadata.PackageNotFoundError:
            yield package, "not installed"


def _programs() -> Iterator[tuple[str, str]]:
    for purpose, names in (
        ("C++, for Inductor on a CPU", (os.environ.get("CXX", "g++"), "clang++", "cl")),
        ("Graphviz, for .svg files", ("dot",)),
        ("Julia, for .jl programs", ("julia",)),
    ):
        yield purpose, next(filter(None, map(shutil.which, names)), "not found")


def _hooks() -> Iterator[tuple[str, str]]:
    from compdbg.compilers.pytorch.record.support import require_torch

    try:
        require_torch()
    except CompdbgError as error:
        yield "none", str(error)
        return
    from compdbg.compilers.pytorch.record.selftest import try_hooks

    views, faults, run = try_hooks()
    yield from ((view, "ok" if works else "missing") for view, works in views.items())
    outcomes = [call.outcome for call in run.calls]
    works = outcomes == ["compile", "compile", "reuse"] and not faults
    yield "a trial recording", "ok" if works else f"failed: {faults[0] if faults else outcomes}"


def _compiles() -> Iterator[tuple[str, str]]:
    from compdbg.compilers.pytorch.record.setup_check import trial_compiles

    for device, trouble in trial_compiles():
        yield f"Inductor on {device}", f"failed: {_explained(trouble.splitlines())}" if trouble else "ok"


def _explained(lines: list[str]) -> str:
    from compdbg.compilers.pytorch.logs.pasted import read_pasted

    if (run := read_pasted(lines)) is None or not run.findings:
        return lines[-1]
    found = run.findings[0]
    said = found.message.partition("\n")[0]
    return " ".join([found.explanation, *found.hints, f"({said})"])
