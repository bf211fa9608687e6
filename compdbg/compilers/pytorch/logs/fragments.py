"""Finds torch's errors and warnings where another program has wrapped them, or somebody has cut them short."""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence

from compdbg.compilers.pytorch.facts.blame.surroundings import BUILD_ERROR
from compdbg.compilers.pytorch.logs import errors
from compdbg.compilers.pytorch.logs.console import Header, split_header
from compdbg.compilers.pytorch.logs.reasons import UNTRACED_BUILTIN
from compdbg.compilers.pytorch.logs.tracebacks import EXCEPTION, Raised, as_python, chains_in, frames_in

_BARE = Header("", None, 0, None, "W")
_WARNING = re.compile(
    r"skipping cudagraphs due to |torch\._dynamo hit config\.|Recompiling function \S+ in "
    rf"|(?<=Warning: )(?:{UNTRACED_BUILTIN})"
)
_GOES_ON = re.compile(r"(?:^|(?<=\s))(?:function: '|last reason: |reasons: |triggered by the following|- \d+/\d+: )")
_JSON = re.compile(r'^\s*"|\{\s*"\w+": ?')
_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"')
_ESCAPED_FRAME = re.compile(r'\\n +File "|", line \d+, in \S+\\n ')
_CLASSES = {
    r"Dynamo failed to run FX node|Failed running call_": "TorchRuntimeError",
    r"Constraints violated|Not all values of \w+ = |You marked \S+ as dynamic": "ConstraintViolationError",
    r"Could not (?:guard on|extract specialized integer from) data-dep": "GuardOnDataDependentSymNode",
    r"accessing tensor output of CUDAGraphs": "RuntimeError",
}
"""Words that only one of torch's errors has."""
_AS_CLASS = re.compile(r"^<class '([\w.]+)'>(?=: )")
_EMBEDDED = re.compile(rf"(?<=[\s`'\"(])(?:{EXCEPTION.pattern})")


def with_headers(lines: Iterable[str]) -> Iterator[tuple[Header | None, str]]:
    """Each line of torch's log has one, also where a program logs it in its own way. Any other line has none."""
    is_open = False
    for line in lines:
        found = _WARNING.search(line, 0, 500) or (_GOES_ON.search(line, 0, 500) if is_open else None)
        logged = split_header(line)
        is_open = found is not None and logged is None
        if found is None or logged:
            yield logged or (None, line)
        else:
            # With no header there is no compile id, to which the id in a reason could be related.
            said = re.sub(r"\b\d+/\d+: ", "", line[found.start() :], count=1)
            yield _BARE, said if found.re is _WARNING else f"    {said}"


def out_of_json(lines: Iterable[str]) -> Iterator[str]:
    """Where a text of several lines was put into a string of JSON or a `repr`, those take the place of its line."""
    for line in lines:
        texts = []
        for literal in _STRING.findall(line) if "\\n" in line and _JSON.search(line, 0, 300) else ():
            with contextlib.suppress(ValueError):
                texts += [json.loads(literal)] if "\\n" in literal else []
        if not texts and _ESCAPED_FRAME.search(line):
            texts = [line.replace("\\n", "\n")]
        yield from "\n".join(texts).splitlines() if texts else [line]


def errors_in(lines: Sequence[str]) -> list[list[Raised]]:
    """Those that have to do with compiling. One that has no frames gets those that stand by themselves."""
    lines = [_AS_CLASS.sub(r"\1", line) for line in lines]
    found = _compilers(lines) or _compilers(map(_from_its_error, lines))
    if len(found) == 1 and not errors.stack_of(found[0]) and not any("Traceback (most" in line for line in lines):
        others = (error for chain in chains_in(lines) for error in chain)
        taken = {line for error in others for line in (*error.frames, *frames_in(error.text))}
        found[0][-1].frames = [line for line in frames_in("\n".join(as_python(lines))) if line not in taken]
    _add_build_errors([error for chain in found for error in chain], lines)
    return found


def _add_build_errors(raised: Iterable[Raised], lines: Sequence[str]) -> None:
    """The error of a command that failed has only its status. What a C compiler said stands before the traceback."""
    said = list(dict.fromkeys(line for line in lines if BUILD_ERROR.search(line, 0, 500)))[:5]
    for error in raised:
        if "returned non-zero exit status" in error.text and not BUILD_ERROR.search(error.text):
            error.lines += ["", *said]


def cut_off_in(lines: Sequence[str]) -> list[list[Raised]]:
    """An error whose class is cut off. The frames just above torch's advice on logging were being traced."""
    stack, *advice = errors.ADVICE.split("\n".join(as_python(lines)), maxsplit=1)
    if chains_in(lines):
        return []
    for words, name in _CLASSES.items():
        if said := re.search(words, stack):
            return [[Raised(name, stack[said.start() :].split("\n"), frames_in(stack[: said.start()]))]]
    if not (found := frames_in(stack)):
        return []
    built = [line for line in lines if BUILD_ERROR.search(line, 0, 500)][:1]
    error = Raised("", ["", "from user code:", stack]) if advice else Raised("", built or [""], found)
    return [[error]] if errors.is_compilers([error]) else []


def _compilers(lines: Iterable[str]) -> list[list[Raised]]:
    return [chain for chain in chains_in(lines) if errors.is_compilers(chain)]


def _from_its_error(line: str) -> str:
    """Without what a logger or a person put before the error. An indented line is source code."""
    found = None if line.startswith((" ", "\t")) or EXCEPTION.match(line) else _EMBEDDED.search(line, 0, 500)
    if found is None or not found[0].rstrip().endswith(":") or found[1] == "Unsupported":
        return line
    error = line[found.start() :]
    return error.partition("`")[0] if line[found.start() - 1] == "`" else error
