"""Writes a change as a unified diff that applies to the files and cells as the user has them."""

import difflib
import os
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

_BOM = "\ufeff"
_CELL = re.compile(r"In\[(\d+)\]")


def unified_diff(old: Mapping[str, str], new: Mapping[str, str]) -> str:
    """`old` has the recorded texts, which Python has read: with plain line ends, and without a cell's magics."""
    names = _short_names(list(new))
    return "".join(
        line for file in sorted(new) for line in _diff(names[file], _as_stored(file, old[file]), old[file], new[file])
    )


def _lines(text: str) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def _as_stored(file: str, text: str) -> list[str]:
    """The lines as they are on disk or in the notebook, unless they have changed since."""
    lines, cell = _lines(text), _CELL.fullmatch(file)
    try:
        stored = _lines(
            _typed(int(cell[1])) if cell else Path(file).read_bytes().decode() if os.path.isfile(file) else ""
        )
    except (OSError, UnicodeError):
        return lines
    same = all(
        mine.strip() == theirs.removeprefix(_BOM).strip()
        or (cell and ("get_ipython()" in mine or theirs.startswith("%%")))
        for mine, theirs in zip(lines, stored, strict=False)
    )
    return stored if same and stored and len(stored) == len(lines) else lines


def _typed(count: int) -> str:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    history = shell.history_manager.input_hist_raw if shell else []
    return f"{history[count]}\n" if count < len(history) else ""


def _diff(name: str, stored: list[str], old: str, new: str) -> Iterator[str]:
    ending, wanted = "\r\n" if stored[0].endswith("\r\n") else "\n", _lines(new)
    result: list[str] = []
    for kind, start, end, new_start, new_end in difflib.SequenceMatcher(None, _lines(old), wanted, False).get_opcodes():
        result += (
            stored[start:end] if kind == "equal" else [line.rstrip("\n") + ending for line in wanted[new_start:new_end]]
        )
    if stored[0].startswith(_BOM):
        result = [_BOM * (not index) + line.removeprefix(_BOM) for index, line in enumerate(result)]
    # `patch` takes a name with spaces to end at a tab.
    tab = "\t" * (" " in name)
    for line in difflib.unified_diff(stored, result, f"a/{name}{tab}", f"b/{name}{tab}"):
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"


def _short_names(files: list[str]) -> dict[str, str]:
    """From the current folder if they are all in it, else from the folder that they share."""
    paths = {file: os.path.abspath(file) for file in files if not _CELL.fullmatch(file)}
    root = os.getcwd()
    if not all(Path(path).is_relative_to(root) for path in paths.values()):
        root = os.path.commonpath([os.path.dirname(path) for path in paths.values()])
    return {file: os.path.relpath(paths[file], root) if file in paths else file for file in files}
