"""Holds a script's findings against a baseline."""

from pathlib import Path
from typing import TYPE_CHECKING

from compdbg.analysis.baseline import against, known_in
from compdbg.analysis.failing import for_this_rank
from compdbg.formats.baselines import read_baseline, write_baseline
from compdbg.model.text import counted

if TYPE_CHECKING:
    from compdbg.api.recording import Recording


class Gate:
    def __init__(self, name: str, update: bool) -> None:
        """It reads the file at once, so that a bad one is refused before a long run."""
        self._name, self._update = for_this_rank(name), update
        self._path = Path(self._name).absolute()
        self._baseline = read_baseline(Path(self._name), update, "--update-baseline")

    def judge(self, recording: "Recording") -> tuple[bool, list[str]]:
        """Whether the run passes, and what to tell."""
        if not recording.compiles:
            return False, [
                f"compdbg: nothing was compiled, so {self._name} "
                + ("stays as it was." if self._update else "cannot pass.")
            ]
        run = recording.redaction().run()
        worse, better = against(self._baseline.findings, run)
        changes = [f"  {each}" for each in (*worse, *better)]
        if self._update:
            self._baseline.findings = known_in(run)
            write_baseline(self._path, self._baseline)
            return True, [
                f"compdbg: wrote {counted(len(self._baseline.findings), 'known finding')} to {self._name}",
                *changes,
            ]
        tighten = ["Run with --update-baseline to tighten it."] if better and not worse else []
        verdict = "worse than" if worse else "better than" if better else "the same as"
        return not worse, [f"compdbg: {verdict} {self._name}", *changes, *tighten]
