"""What all compilers have in common that are given one file and some flags."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path

from compdbg.analysis.alarms import unexplained, with_alarms
from compdbg.analysis.diagnose import diagnose
from compdbg.errors import CompdbgError
from compdbg.formats.archive import Bundle
from compdbg.formats.prefixes import clean
from compdbg.model import Run
from compdbg.model.compiler import Compiler, Recorded
from compdbg.model.options import RecordOptions
from compdbg.model.results.reproduction import Reproduction


class FileCompiler(Compiler):
    @abstractmethod
    def compile_file(self, path: Path, content: bytes, flags: Sequence[str], timeout: float | None) -> Bundle:
        """The run needs no findings yet."""

    @abstractmethod
    def read_text(self, text: str) -> Run | None:
        """Reads a log from which colours and prefixes are gone. The run needs no findings yet."""

    def record(self, target: str, arguments: Sequence[str], options: RecordOptions) -> Recorded:
        """The compiler gets all the arguments but `--timeout=SECONDS`, which is ours."""
        if options.check:
            raise CompdbgError("--check compares with torch's eager mode, so it needs a Python program")
        if options.cold:
            raise CompdbgError("--cold bypasses torch's caches, so it needs a Python program")
        if options.stop_after or options.traffic:
            option = "--stop-after" if options.stop_after else "--traffic"
            raise CompdbgError(f"{option} is about compiled calls, so it needs a Python program")
        file = Path(target).expanduser()
        try:
            content = file.read_bytes()
        except OSError as error:
            raise CompdbgError(f"cannot read {target}: {error.strerror or error}") from None
        if not content.strip():
            raise CompdbgError(f"{target} is empty")
        bundle = self.compile_file(file, content, *_without_timeout(arguments))
        run = diagnose(bundle.run)
        failed = any(finding.kind in ("error", "crash") for finding in run.findings)
        return Recorded(run, self.open(run, bundle.attachments), int(failed))

    def read_log(self, lines: Sequence[str]) -> Run | None:
        cleaned = [clean(line)[0] for line in lines]
        # Text that is copied from a web page may have these for its spaces.
        if (run := self.read_text("\n".join(cleaned).replace("\xa0", " "))) is None:
            return None
        run = diagnose(run)
        return with_alarms(run, unexplained(run, cleaned))

    def reproduce(self, run: Run, may_run: bool, progress: Callable[[str], None]) -> Reproduction:
        own = "the program that was compiled is its own, and .md quotes it"
        raise CompdbgError(f"cannot write a reproducer: {own if run.origin == 'program' else 'the log has no program'}")


def _without_timeout(flags: Sequence[str]) -> tuple[list[str], float | None]:
    rest: list[str] = []
    timeout, words = None, iter(flags)
    for word in words:
        name, given, value = word.partition("=")
        if name == "--timeout":
            value = value if given else next(words, "")
            try:
                timeout = float(value)
            except ValueError:
                timeout = math.nan
            if not 0 < timeout < math.inf:
                raise CompdbgError(f"--timeout takes a number of seconds, not {value!r}")
        elif word != "--" or rest:
            rest.append(word)
    return rest, timeout
