"""All that knows one compiler. torch is recorded from within the user's process; the others are listed here.

Each of those is a package with three modules, which are imported when they are needed: `recorder.record` runs the
compiler on a file, `logs.read` reads what it printed, and `probing.Prober`, compiles again.
"""

from __future__ import annotations

import inspect
import math
import os
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from compdbg.errors import CompdbgError

if TYPE_CHECKING:
    from threading import Event

    from compdbg.formats.archive import Bundle
    from compdbg.model import Run
    from compdbg.model.fix import Fixes
    from compdbg.model.outcome import Outcome
    from compdbg.model.sizemap import SizeMap

SUFFIXES = {".mlir": "iree", ".mlirbc": "iree", ".onnx": "iree", ".jl": "julia"}
_SPELLINGS = {"executor": "executor= (--scheduler)", "depth": "depth= (--depth)"}
_NAMES = tuple(dict.fromkeys(SUFFIXES.values()))

Progress = Callable[[Any], None] | None
Answer = TypeVar("Answer")


class Prober(Protocol):
    """Compiles a recorded program again, at other sizes. A method has the options that it honours; see `hand_on`."""

    refusal: str | None
    """Why it cannot."""

    def probe(
        self,
        sizes: Mapping[str, object],
        mode: str,
        function: str | None,
        progress: Progress,
        cancel: Event | None,
        timeout: float | None = None,
    ) -> Outcome: ...

    def explore(
        self,
        ranges: Mapping[str, Any],
        function: str | None,
        progress: Progress,
        cancel: Event | None,
        timeout: float | None = None,
        limit: int = 100,
    ) -> SizeMap: ...

    def advise(self, function: str | None, progress: Progress, cancel: Event | None) -> Fixes: ...


def is_program(path: str | os.PathLike[str]) -> bool:
    """Whether the name is that of a program for one of these compilers."""
    return Path(path).suffix.lower() in SUFFIXES


def record_file(path: str | os.PathLike[str], flags: Sequence[str] = ()) -> Bundle:
    """Runs the file's compiler in a child process. It gets all the flags but `--timeout=SECONDS`, which is ours."""
    from compdbg.analysis.diagnose import diagnose
    from compdbg.formats.archive import Bundle

    file = Path(path).expanduser()
    try:
        content = file.read_bytes()
    except OSError as error:
        raise CompdbgError(f"cannot read {path}: {error.strerror or error}") from None
    if not content.strip():
        raise CompdbgError(f"{path} is empty")
    recorder = import_module(f"{__name__}.{SUFFIXES[file.suffix.lower()]}.recorder")
    bundle = recorder.record(file, content, *_without_timeout(flags))
    return Bundle(diagnose(bundle.run), bundle.attachments)


def read_log(text: str) -> Run | None:
    """What a pasted log says, not yet diagnosed; None if it comes from none of these compilers."""
    # Text that is copied from a web page may have these for its spaces.
    text = text.replace("\xa0", " ")
    runs = (import_module(f"{__name__}.{name}.logs").read(text) for name in _NAMES)
    return next((run for run in runs if run is not None), None)


def prober(bundle: Bundle) -> Prober | None:
    """None for a recording of torch."""
    name = next((name for name in _NAMES if name in bundle.run.versions), None)
    if name is None:
        return None
    found: Prober = import_module(f"{__name__}.{name}.probing").Prober(bundle)
    return found


def hand_on(front: Callable[..., Any], given: Mapping[str, Any], method: Callable[..., Answer]) -> Answer:
    """Calls a prober's method with what the public method `front` was given, as its `locals()` hold it.

    An option that the method lacks is refused unless it has its default, so no new option can be dropped unnoticed.
    """
    taken, options = inspect.signature(method).parameters, {}
    takes_all = any(each.kind is each.VAR_KEYWORD for each in taken.values())
    for name, parameter in inspect.signature(front).parameters.items():
        if takes_all or name in taken:
            options[name] = given[name]
        elif given[name] != parameter.default:
            raise CompdbgError(f"{_SPELLINGS.get(name, f'{name}=')} works only for a recording of torch")
    return method(**options)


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
