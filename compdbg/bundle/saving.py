"""Saves a run in the format that a suffix names."""

import os
from pathlib import Path

from compdbg.bundle.archive import Bundle, pack
from compdbg.bundle.atomic import write_atomically
from compdbg.errors import CompdbgError
from compdbg.model import Run

SUFFIXES = (".compdbg", ".html", ".dot", ".svg")


def check_destination(path: str | os.PathLike[str]) -> Path:
    """Refuses at once what would otherwise fail only after a long run."""
    target = Path(path).expanduser()
    if target.suffix.lower() not in SUFFIXES:
        raise CompdbgError(f"cannot save as {target.name!r}: the name must end in one of {', '.join(SUFFIXES)}")
    if not target.parent.is_dir():
        raise CompdbgError(f"cannot write {path}: there is no folder {target.parent}")
    return target


def save(run: Run, path: str | os.PathLike[str]) -> None:
    target = check_destination(path)
    content = _render(run, target.suffix.lower())
    write_atomically(target, content if isinstance(content, bytes) else content.encode("utf-8", "replace"))


def _render(run: Run, suffix: str) -> bytes | str:
    if suffix == ".compdbg":
        return pack(Bundle(run))
    if suffix == ".html":
        from compdbg.ui.page import page

        return page(run)
    from compdbg.bundle import drawing

    return drawing.dot(run) if suffix == ".dot" else drawing.svg(run)
