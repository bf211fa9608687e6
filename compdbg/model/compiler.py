"""What compdbg asks of a compiler. A method that a compiler leaves out refuses, and says why."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

from compdbg.errors import CompdbgError
from compdbg.model.holdings import Holdings, Redactor
from compdbg.model.options import Calls, RecordOptions, ReplayOptions
from compdbg.model.results.fix import Fix, Fixes, Rewrite
from compdbg.model.results.forecast import Forecast
from compdbg.model.results.outcome import Outcome
from compdbg.model.results.profile import Profile
from compdbg.model.results.reproduction import Reproduction
from compdbg.model.results.sizemap import SizeMap
from compdbg.model.run import Run
from compdbg.model.tie import Tie

Attachments = Mapping[str, bytes]
"""The files of a bundle that hold a program. Nothing reads them without the user's trust."""


class KeptProgram:
    """The copy of a program that one recording holds. A compiler that can run its programs again extends this."""

    honours: Collection[str] = ()
    """The `ReplayOptions` that it takes. Any other that is given is refused."""

    def __init__(
        self, attachments: Attachments | None = None, refusal: str = "this recording holds no code to run"
    ) -> None:
        self._attachments, self._refusal = attachments or {}, refusal

    def refusal(self) -> str | None:
        """Why it cannot be run here."""
        return self._refusal

    def probe(self, run: Run, sizes: Mapping[str, object], options: ReplayOptions) -> Outcome:
        raise CompdbgError(self._refusal)

    def explore(self, run: Run, ranges: Mapping[str, object], options: ReplayOptions) -> SizeMap:
        raise CompdbgError(self._refusal)

    def advise(self, run: Run, options: ReplayOptions) -> Fixes:
        raise CompdbgError(self._refusal)

    def verify(self, run: Run, edits: Sequence[Rewrite], options: ReplayOptions) -> Fix:
        """Judges an edit of the user's. Each of `edits` has a file's full path, or a cell's label."""
        raise CompdbgError("an edit can be verified only on a recording of torch that holds its program")

    def takes_wish_for_rerun(self) -> bool:
        """Whether, since this was last called, a question had to go without an answer that `rerun` would give."""
        return False

    def ties(self) -> Sequence[Tie]:
        """Those that running it has shown."""
        return ()

    def forecast(self, run: Run, calls: Calls, options: ReplayOptions) -> Forecast:
        raise CompdbgError("a forecast works only for a recording of torch")

    def profile(self, run: Run, sizes: Mapping[str, object], options: ReplayOptions) -> Profile:
        raise CompdbgError("a profile works only for a recording of torch")

    def holdings(self) -> Holdings | None:
        """The user's strings and numbers within it, for the allow-list of a file to judge."""
        return None

    def attachments(self, redactor: Redactor) -> Attachments | None:
        """What a bundle saves of it; None if it cannot be parted from values that are to stay out."""
        return self._attachments

    def release(self) -> None:
        """Its recording is gone. The garbage collector may say so at any point."""


class Recorded(NamedTuple):
    """A program that has run to its end."""

    run: Run
    """With its findings."""
    program: KeptProgram
    status: int
    """As a shell would give it."""
    unrecorded: tuple[str, ...] = ()
    """Why compiles may be missing."""


class Compiler(Protocol):
    name: str
    """Its key in `Run.versions`."""
    suffixes: tuple[str, ...]
    """Those of the files that it compiles."""

    def record(self, target: str, arguments: Sequence[str], options: RecordOptions) -> Recorded:
        """Runs a program in a child process."""

    def read_log(self, lines: Sequence[str]) -> Run | None:
        """What pasted text says, with its findings; None if it does not come from this compiler."""

    def open(self, run: Run, attachments: Attachments) -> KeptProgram:
        """The program in a bundle. Nothing of it runs yet."""

    def reproduce(self, run: Run, may_run: bool, progress: Callable[[str], None]) -> Reproduction:
        """Writes a script that fails as the run did, and tries it if `may_run`."""
