"""The baseline's file: JSON with one line for each known finding."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from compdbg.errors import CompdbgError
from compdbg.formats.atomic import check_writable, write_atomically
from compdbg.formats.streams import decoded
from compdbg.model.codec import from_json, to_json

VERSION = 1


@dataclass
class Baseline:
    compdbg_baseline: int
    findings: dict[str, int] = field(default_factory=dict)
    """Those of a script."""
    tests: dict[str, dict[str, int]] = field(default_factory=dict)
    """Those of each test, by its id."""


def read_baseline(path: Path, update: bool, how_to_update: str) -> Baseline:
    """One that is to be updated need not exist yet, but no other file is overwritten."""
    if update:
        check_writable(path)
    try:
        text = decoded(path.read_bytes())
        baseline = Baseline(VERSION) if update and not text.strip() else from_json(json.loads(text), Baseline)
    except FileNotFoundError:
        if update and path.absolute().parent.is_dir():
            return Baseline(VERSION)
        advice = "its folder does not exist" if update else f"{how_to_update} writes it"
        raise CompdbgError(f"there is no baseline {path}; {advice}") from None
    except OSError as error:
        raise CompdbgError(f"cannot read {path}: {error.strerror or error}") from None
    except (ValueError, RecursionError, CompdbgError) as error:
        raise CompdbgError(f"{path} is no baseline of compdbg's: {error}") from None
    if baseline.compdbg_baseline > VERSION:
        raise CompdbgError(f"{path} was written by a newer compdbg; upgrade compdbg")
    return baseline


def write_baseline(path: Path, baseline: Baseline) -> None:
    text = json.dumps(to_json(baseline), indent=2, sort_keys=True, ensure_ascii=False)
    write_atomically(path, f"{text}\n".encode(errors="backslashreplace"))
