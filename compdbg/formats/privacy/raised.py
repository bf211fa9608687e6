"""The words of an error that may be the user's data. Whoever raises an error can put anything into it."""

import re
import sysconfig
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from compdbg.formats.privacy.evidence import Grounds
from compdbg.formats.privacy.frames import frames_in
from compdbg.formats.privacy.kept_source import KeptSource
from compdbg.formats.privacy.masks import words_of
from compdbg.model import Failure, Finding, Run

_RAISES = re.compile(r"\b(?:raise|assert)\b")
_TORCH = re.compile(r"[/\\]torch[/\\]")
_RELAYS = frozenset({"_check_with", "_assert"})
"""torch's functions that raise a message of their caller's."""
_QUOTING_NAMES = ("RuntimeError", "NotImplementedError", "TypeError", "AttributeError", "NameError")
_SYMBOL = re.compile(r"[su]\d{1,3}")
_HEADING = re.compile(r"^[\w.]+: (?:backend=.* raised:)?", re.MULTILINE)
_QUOTED = re.compile(r"""(?<![\w'"])b?(['"])(.+?)\1(?!\w)""")


def private_words(error: Failure | Finding, run: Run, evidence: Grounds, source: KeptSource) -> Iterator[str]:
    """Where the program or a library wrote the message, those that its saved source does not hold.

    Python's own errors quote a value, and torch's speak of sizes, types and the strings that the run shows anyway.
    """
    frames = frames_in(error.traceback or "")
    for index, ((file, _, function), line, after) in enumerate(frames):
        is_last = index == len(frames) - 1
        said = _HEADING.sub("", after.partition("\n\n")[0] + ("\n" + error.message if is_last else ""))
        # While torch compiles, it hands other packages its own expressions, and none of the program's data.
        is_compilers = _TORCH.search(file) or (error.stage not in ("runtime", None) and "-packages" in file)
        if not said.strip() or (is_compilers and file not in run.files and function not in _RELAYS):
            continue
        wrote = _installed_words(file) if _RAISES.search(line) else frozenset()
        # A log has only one line of a statement, and a file from another machine.
        has_source = bool(wrote) or file in run.files or run.origin not in ("trace", "log")
        if not (_RAISES.search(line) and has_source):
            quoted = () if after.lstrip(" |").startswith(_QUOTING_NAMES) else _QUOTED.findall(said)
            said = " ".join(text for _, text in quoted)
        callers = frames[max(0, index - 3) : index + 1]
        lines = (source.line(caller.spot, line) for caller in callers for line in caller.code.splitlines())
        known = {word.lower() for line in lines for word in words_of(line)} | wrote
        known = known.union(*(_installed_words(caller.spot.file) for caller in callers))
        for word in words_of(said):
            if word.isdecimal():
                yield from () if evidence.is_public(int(word[:400])) else (word,)
            elif not (word.lower() in known or _SYMBOL.fullmatch(word) or evidence.vocabulary.has_word(word.lower())):
                yield word


def torchs_complaints(run: Run) -> Iterator[str]:
    """What torch itself said of fake tensors. Dynamo quotes that as a string, but it is a message and not a value.

    A log does not show who raised it.
    """
    for failure in (each.failure for each in run.compiles if each.failure and run.origin not in ("trace", "log")):
        # There is no line where torch's C++ raised.
        in_torch = failure.compiler_source is None or failure.compiler_source.file.startswith("torch/")
        if in_torch and failure.stage == "trace" and failure.exception in _QUOTING_NAMES:
            yield from filter(None, [failure.message.partition(": ")[2].partition("\n")[0]])


@lru_cache(maxsize=64)
def _installed_words(file: str) -> frozenset[str]:
    """A traceback can come from anyone, so it leads to no file outside Python's own folders."""
    path = Path(file)
    folders = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    if path.suffix != ".py" or ".." in path.parts or not any(map(path.is_relative_to, folders)):
        return frozenset()
    try:
        return frozenset(words_of(path.read_text(encoding="utf-8", errors="replace").lower()))
    except (OSError, ValueError):
        return frozenset()
