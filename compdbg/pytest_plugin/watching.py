"""Records one part of a test session, such as a test or a fixture, with the child processes that it starts."""

import sys
from dataclasses import dataclass
from functools import cached_property

from compdbg.analysis.baseline import Occurrence, occurrences_in
from compdbg.api.opening import start_recording
from compdbg.api.recording import Recording
from compdbg.compilers.pytorch.compiler import KeptPython, kept
from compdbg.compilers.pytorch.runner.command.journals import Journals
from compdbg.compilers.pytorch.runner.command.startup.compdbg_watch import Watch
from compdbg.model import Run


@dataclass
class Sighting:
    """All that a part has done so far."""

    recordings: list[Recording]
    """One for each stretch between its pauses. The last has the child processes."""
    unrecorded: tuple[str, ...]

    @cached_property
    def occurrences(self) -> list[Occurrence]:
        telling = (recording for recording in self.recordings if recording.findings)
        return [found for recording in telling for found in occurrences_in(recording.run, recording.redaction().run())]


class Watched:
    def __init__(self, journals: Journals) -> None:
        self._journals = journals
        self._watch: Watch | None = None
        self._own: list[Recording] = []

    def start(self) -> Recording:
        """Returns the recording of this process."""
        self._record()
        self._watch = Watch(str(self._journals.folder), str(self._journals.spare))
        self._watch.set(children_only=True)
        return self._own[-1]

    def start_in_time(self) -> None:
        """torch reads the environment as it is imported, so until the program has done that, nothing starts here."""
        if "torch._dynamo" in sys.modules:
            self.start()
        else:
            self._watch = Watch(str(self._journals.folder), str(self._journals.spare))
            self._watch.set(start_here=self._record)

    def pause(self) -> None:
        """It may be started again."""
        watch, self._watch = self._watch, None
        try:
            for recording in self._own[-1:]:
                recording.stop()
        finally:
            if watch is not None:
                watch.end()

    def error_escaped(self, error: BaseException) -> None:
        for recording in self._own[-1:]:
            recording.error_escaped(error)

    def sighting(self) -> Sighting:
        *earlier, last = self._own or [Recording(Run("recording"))]
        whole = self._journals.with_own(last.run, last.program.copy if isinstance(last.program, KeptPython) else None)
        return Sighting([*earlier, Recording(whole.run, kept(whole.program))], whole.unrecorded)

    def _record(self) -> None:
        self._own.append(start_recording())
