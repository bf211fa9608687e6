"""Holds a script's findings against a baseline."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from compdbg.analysis.baseline import better_than, counts_of, occurrences_in, worse_than
from compdbg.analysis.failing import for_this_rank
from compdbg.formats.baselines import SCRIPT, read_baseline
from compdbg.model.text import counted

if TYPE_CHECKING:
    from compdbg.api.recording import Recording


class Gate:
    def __init__(self, name: str, update: bool) -> None:
        """It reads the file at once, so that a bad one is refused before a long run."""
        self._name, self._update = for_this_rank(name), update
        self._baseline = read_baseline(Path(self._name), update, "--update-baseline")

    def judge(self, recording: "Recording", unrecorded: Sequence[str]) -> tuple[int, list[str]]:
        """The exit status, and what to tell. `unrecorded` says why the run may be only a part of the program."""
        known = self._baseline.entries.get(SCRIPT, {})
        occurrences = occurrences_in(recording.run, recording.redaction().run())
        worse = [f"  {line}" for line in worse_than(known, occurrences)]
        refusal = f"{self._name} " + ("stays as it was." if self._update else "cannot pass.")
        if unrecorded:
            return 2, [f"compdbg: {refusal} {unrecorded[0]}", *(() if self._update else worse)]
        if not recording.compiles:
            return 1, [f"compdbg: nothing was compiled, so {refusal}"]
        found = counts_of(occurrences)
        better = [f"  {line}" for line in better_than(known, found)]
        if self._update:
            self._baseline.write({SCRIPT: found})
            lines = [f"compdbg: wrote {counted(len(found), 'known finding')} to {self._name}", *worse, *better]
            if self._baseline.outdated - {SCRIPT}:
                lines.append("Its tests were in the old format; `pytest --compdbg-update-baseline` adds them again.")
            return 0, lines
        tighten = ["Run with --update-baseline to tighten it."] if better and not worse else []
        verdict = "worse than" if worse else "better than" if better else "the same as"
        return 1 if worse else 0, [f"compdbg: {verdict} {self._name}", *worse, *better, *tighten]
