"""The baseline's file: JSON with one line for each known finding."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from compdbg.errors import CompdbgError
from compdbg.formats.atomic import check_writable, write_atomically
from compdbg.formats.streams import decoded
from compdbg.model.codec import from_json, to_json
from compdbg.model.text import listed

VERSION = 2
SCRIPT = "the script"
"""The name of a script's entry. The others are those of tests and fixtures."""

_MARKER = re.compile(r"^(?:<{7}|={7}|>{7})", re.MULTILINE)
_CONFLICT = re.compile(
    r"^<{7}[^\n]*\n(?P<ours>.*?)(?:^\|{7}.*?)?^={7}[^\n]*\n(?P<theirs>.*?)^>{7}[^\n]*\n?", re.MULTILINE | re.DOTALL
)

Entries = dict[str, dict[str, int]]


@dataclass
class Baseline:
    """The file's JSON."""

    compdbg_baseline: int
    findings: dict[str, int] = field(default_factory=dict)
    tests: Entries = field(default_factory=dict)

    @property
    def entries(self) -> Entries:
        return {name: known for name, known in {SCRIPT: self.findings, **self.tests}.items() if known}


@dataclass(frozen=True)
class BaselineFile:
    """What a file is known to say."""

    path: Path
    entries: Entries = field(default_factory=dict)
    """How often each finding may occur in a script, a test or a fixture."""
    disputed: frozenset[str] = frozenset()
    """The entries on which the two sides of a merge differ. `entries` lacks them."""
    outdated: frozenset[str] = frozenset()
    """The entries of an older format, without their tests' parameters. `entries` lacks them too."""

    def write(self, measured: Mapping[str, Mapping[str, int]]) -> None:
        """With these entries in the place of the known ones. It refuses to settle a dispute by guessing."""
        if unsettled := sorted(self.disputed.difference(measured)):
            raise CompdbgError(
                f"{self.path.name} stays as it was: its merge conflict is also about {listed(unsettled, quoted=False)}"
                ", which this run does not cover. Keep either side there, and update again"
            )
        entries = {name: dict(known) for name, known in {**self.entries, **measured}.items() if known}
        stored = Baseline(VERSION, entries.pop(SCRIPT, {}), entries)
        text = json.dumps(to_json(stored), indent=2, sort_keys=True, ensure_ascii=False)
        write_atomically(self.path, f"{text}\n".encode(errors="backslashreplace"))


def read_baseline(path: Path, update: bool, how_to_update: str) -> BaselineFile:
    """One that is to be updated need not exist yet, and may be old or in conflict. No other file is overwritten."""
    if update:
        check_writable(path)
    try:
        text = decoded(path.read_bytes())
    except FileNotFoundError:
        if update and path.absolute().parent.is_dir():
            return BaselineFile(path.absolute())
        advice = "its folder does not exist" if update else f"{how_to_update} writes it"
        raise CompdbgError(f"there is no baseline {path}; {advice}") from None
    except OSError as error:
        raise CompdbgError(f"cannot read {path}: {error.strerror or error}") from None
    if not text.strip():
        if not update:
            raise CompdbgError(f"{path} is empty; {how_to_update} writes it")
        return BaselineFile(path.absolute())
    sides = _sides(path, text, update, how_to_update)
    if any(side.compdbg_baseline > VERSION for side in sides):
        raise CompdbgError(f"{path} was written by a newer compdbg; upgrade compdbg")
    outdated = {name.partition("[")[0] for side in sides if side.compdbg_baseline < VERSION for name in side.entries}
    if outdated and not update:
        raise CompdbgError(
            f"{path} was written by an earlier compdbg, which could not tell functions of one name apart. "
            f"Write it again with {how_to_update}, on a commit that passed"
        )
    current = [side.entries for side in sides if side.compdbg_baseline == VERSION] or [{}]
    ours, theirs = current[0], current[-1]
    disputed = {name for name in {*ours, *theirs} if ours.get(name) != theirs.get(name)}
    agreed = {name: known for name, known in ours.items() if name not in disputed}
    return BaselineFile(path.absolute(), agreed, frozenset(disputed), frozenset(outdated))


def _sides(path: Path, text: str, update: bool, how_to_update: str) -> list[Baseline]:
    """The file's content, or that of each side if a merge has left a conflict in it."""
    if (marker := _MARKER.search(text)) is None:
        try:
            return [_parsed(text)]
        except CompdbgError as error:
            raise CompdbgError(f"{path} is no baseline of compdbg's: {error}") from None
    line = text.count("\n", 0, marker.start()) + 1
    conflict = f"{path} has a merge conflict at line {line}"
    try:
        # A side's last line may have lost or gained its comma in the part that did merge.
        texts = (_CONFLICT.sub(rf"\g<{side}>", text) for side in ("ours", "theirs"))
        sides = [_parsed(re.sub(r",(?=\s*\n\s*})", "", side)) for side in texts]
    except CompdbgError:
        raise CompdbgError(f"{conflict}. Keep either side, and run with {how_to_update}") from None
    if not update:
        raise CompdbgError(f"{conflict}; {how_to_update} settles it")
    return sides


def _parsed(text: str) -> Baseline:
    try:
        return from_json(json.loads(text, object_pairs_hook=_without_repeats), Baseline)
    except (ValueError, RecursionError) as error:
        raise CompdbgError(str(error)) from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON lets the last of two win, which would hide a conflict that was resolved by keeping both sides."""
    found = dict(pairs)
    if differing := [name for name, value in pairs if repr(found[name]) != repr(value)]:
        raise CompdbgError(f'"{differing[0]}" is in it twice; keep one')
    return found
