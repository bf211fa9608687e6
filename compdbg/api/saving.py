"""Saves a run in the format that a suffix names."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

from compdbg.api.compilers import compiler_of
from compdbg.errors import CompdbgError
from compdbg.formats.archive import VALUES, Bundle, pack
from compdbg.formats.atomic import check_writable, write_atomically
from compdbg.formats.privacy.sharing import shareable
from compdbg.model import Run
from compdbg.model.results.reproduction import Reproduction

SUFFIXES = (".compdbg", ".html", ".ipynb", ".py", ".md", ".dot", ".svg", ".json")


def check_destination(path: str | os.PathLike[str]) -> Path:
    """Refuses at once what would otherwise fail only after a long run."""
    target = Path(path).expanduser()
    if target.suffix.lower() not in SUFFIXES:
        raise CompdbgError(f"cannot save as {target.name!r}: the name must end in one of {', '.join(SUFFIXES)}")
    if not target.parent.is_dir():
        raise CompdbgError(f"cannot write {path}: there is no folder {target.parent}")
    check_writable(target)
    return target


def save(
    run: Run,
    path: str | os.PathLike[str],
    attachments: Mapping[str, bytes] | None = None,
    values: bool = False,
    source: bool = True,
    trusted: bool = False,
    progress: Callable[[str], None] | None = None,
) -> Reproduction | None:
    """Writes a run as it is, but for home folders and source. `Redaction` takes the user's data out beforehand.

    For a format that holds a reproducer, says whether that reproduced. It is run only if `trusted`.
    """
    target = check_destination(path)
    run, suffix = shareable(run, source), target.suffix.lower()
    reproduction = None
    if suffix == ".compdbg":
        kept = {name: each for name, each in (attachments or {}).items() if values or not name.endswith(VALUES)}
        content = pack(Bundle(run, kept if source else {}))
    elif suffix in (".py", ".ipynb", ".md"):
        text, reproduction = _with_reproducer(run, suffix, trusted, progress)
        content = text.encode("utf-8", "replace")
    else:
        content = _picture(run, suffix).encode("utf-8", "replace")
    write_atomically(target, content)
    return reproduction


def _with_reproducer(
    run: Run, suffix: str, trusted: bool, progress: Callable[[str], None] | None
) -> tuple[str, Reproduction]:
    from compdbg.ui import reports

    try:
        reproduction = compiler_of(run).reproduce(run, trusted, progress or (lambda text: None))
    except CompdbgError as error:
        if suffix != ".md":
            raise
        reproduction = Reproduction(None, f"compdbg {error}.")
    render = {".md": reports.bug_report, ".ipynb": reports.notebook}.get(suffix)
    return render(run, reproduction) if render else reproduction.script, reproduction


def _picture(run: Run, suffix: str) -> str:
    if suffix == ".html":
        from compdbg.ui.page import page

        return page(run)
    if suffix == ".json":
        from compdbg.ui.timeline import timeline

        return timeline(run)
    from compdbg.ui import drawing

    return drawing.dot(run) if suffix == ".dot" else drawing.svg(run)
