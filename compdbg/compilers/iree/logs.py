"""Reads what IREE and other MLIR tools print when they fail: diagnostics, assertions, stacks and pass headers."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from compdbg.compilers.iree import causes, syntax
from compdbg.compilers.iree.program import clipped
from compdbg.model import Failure, Run, Source
from compdbg.process.endings import SIGNAL_WORDS

HEADER = re.compile(
    r"^// -----// IR Dump (?P<when>Before|After) (?P<type>[^ \n]+?)(?P<failed> Failed)?"
    r"(?:: | \()(?P<name>[\w.-]*).*//----- //$",
    re.MULTILINE,
)
_DIAGNOSTIC = re.compile(
    r"\s*(?:(?P<file>.+?):(?P<line>\d+)(?::(?P<column>\d+))?: |loc\(.*\): )(?P<level>error|note): (?P<text>.*)"
)
_FATAL = re.compile(
    r"(?:[\w./-]+: )?(?P<file>\S+):(?P<line>\d+): (?P<function>.*): (?P<text>Assertion [`'].*' failed\.?)"
    r"|(?P<other>Assertion failed: .*|LLVM ERROR: .*|UNREACHABLE executed at .*)"
)
_FRAME = re.compile(r"\s*#?(\d+)\s+(?:\S+\s+)?0x[0-9a-fA-F]+ (.*)")
_FRAME_PLACE = re.compile(r" (\S+?):(\d+)(?::\d+)?$")
_GENERIC_OP = re.compile(r'"(\w+\.[\w.]+)"\([^)]*\)(?: ?<?\{[^\n]*?\bname = "([\w.]+)")?')
_NAMED_OP = re.compile(r"'(\w+\.[\w.]+)' op |(?:operation|op):? '(\w+\.[\w.]+)'")
_WRITTEN_OP = re.compile(r'= (?:torch\.operator )?"?(\w+\.[\w.]+)')
_MARKS = re.compile(
    r"\biree-(?:compile|opt)\b|\btorch-mlir\b|\bmlir-opt\b|\bmlir::|\.mlir:\d+:\d+: error: |IR Dump After"
    r"|error: failed to legalize|note: see current operation"
)
_TOOL_FRAME = re.compile(r"^(?:\S+ )?(?:llvm::|std::|mlir::detail::)")
_MLIR_PATTERNS = re.compile(r"mlir::(?:Op|OpInterface|OpTrait)?(?:Conversion|Rewrite)Pattern\b|mlir::PatternApplicator")
_SIGNALS = SIGNAL_WORDS | {"Error code: -11": "SIGSEGV", "Error code: -6": "SIGABRT"}


@dataclass(frozen=True)
class Diagnostic:
    text: str
    file: str | None = None
    line: int = 0
    column: int = 0
    quoted: str | None = None
    """The line of source that it points at."""
    op: str | None = None


def read(text: str) -> Run | None:
    """None unless the text shows an MLIR tool failing."""
    failures = list(_failures(text)) if _MARKS.search(text) else []
    if not failures:
        return None
    version = re.search(r"IREE compiler version (\S+)", text)
    return Run(
        "log",
        failures=tuple(failures),
        versions={"iree": version[1] if version else "unknown"},
        notes=(
            "A log holds no passes and no sizes to try; `compdbg report FILE.mlir` compiles the program for those.",
        ),
    )


def failed_pass(text: str) -> str | None:
    """The first one; those after it only enclose it."""
    return next((header["name"] or header["type"] for header in HEADER.finditer(text) if header["failed"]), None)


def errors(text: str) -> list[Diagnostic]:
    """Each error, with the op that it or its notes name."""
    found: list[Diagnostic] = []
    lines = text.split("\n")
    for index, line in enumerate(lines):
        match = _DIAGNOSTIC.fullmatch(line) if ": error: " in line or ": note: see current" in line else None
        after = [*lines[index + 1 : index + 3], "", ""]
        if match and match["level"] == "error":
            quoted = clipped(after[0].strip(), 400) if after[1].strip() == "^" else None
            place = (match["file"], int(match["line"] or 0), int(match["column"] or 0))
            found.append(Diagnostic(clipped(match["text"].strip(), 600), *place, quoted, _op_in(match["text"])))
        elif match and found and found[-1].op in (None, "torch.operator"):
            found[-1] = replace(found[-1], op=_op_in(match["text"] + after[0]) or found[-1].op)
    return found


def crash(text: str, signal: str | None = None) -> Failure | None:
    """The assertion or fatal error in a text, with what the stack under it shows."""
    lines = text.split("\n")
    fatal = next((match for line in lines if _is_fatal(line) and (match := _FATAL.search(line))), None)
    stacks = _stacks(lines)
    if not (fatal or signal or (stacks and "Stack dump" in text)):
        return None
    frames = [frame for stack in stacks for frame in stack]
    pattern, place = next(filter(None, map(_pattern, stacks)), (None, None))
    signal = signal or ("SIGABRT" if fatal else next((_SIGNALS[each] for each in _SIGNALS if each in text), None))
    message = (fatal["text"] or fatal["other"]) if fatal else _last_words(signal, frames)
    asserted = Source(fatal["file"], int(fatal["line"])) if fatal and fatal["file"] else None
    failure = Failure(
        message=message + (f"\nin the pattern {pattern}" if pattern else ""),
        kind="crash",
        exception=signal,
        stage=_only_pass(text) or _pass_in(frames),
        op=_op_being_converted(text) or _op_of_pattern(frames),
        compiler_source=place or asserted,
        traceback=clipped(text[text.rfind("\n", 0, _first_sign(text)) + 1 :], 600)[:100_000],
    )
    return replace(failure, detail=causes.crashed(failure, pattern, asserted), hints=causes.hints(message))


def _failures(text: str) -> Iterator[Failure]:
    crashed = crash(text)
    first = next(iter(errors(text)), None)
    stage = failed_pass(text) or _only_pass(text)
    if first is not None:
        written = _WRITTEN_OP.search(first.quoted or "")
        op = written[1] if written else first.op
        yield Failure(
            message=first.text,
            stage=stage,
            op=op,
            source=Source(first.file, first.line, first.quoted) if first.file and first.line else None,
            detail=causes.diagnosed(first.text, op, first.op)
            + ("" if stage else " The log does not name the pass; `--mlir-print-ir-after-failure` would."),
            hints=causes.hints(first.text),
        )
    elif crashed is None and (stage := failed_pass(text)):
        yield Failure(f"The pass {stage} failed.", stage=stage, detail=causes.SILENT, hints=())
    if crashed is not None:
        yield replace(crashed, source=_pasted_line(text, crashed.op))


def _last_words(signal: str | None, frames: Sequence[str]) -> str:
    """With the innermost function that is not part of handling the signal."""
    own = (frame for frame in frames if "::" in frame and not frame.startswith("llvm::sys::"))
    function = next((frame.replace("(anonymous namespace)::", "").partition("(")[0][:200] for frame in own), None)
    return f"The compiler died{f' of {signal}' * bool(signal)}{f' in {function}' * bool(function)}."


def _is_fatal(line: str) -> bool:
    return len(line) < 10_000 and any(word in line for word in ("Assertion ", "LLVM ERROR: ", "UNREACHABLE "))


def _first_sign(text: str) -> int:
    found = re.search(r"Assertion [`'f]|LLVM ERROR: |UNREACHABLE |Stack dump", text)
    return found.start() if found else 0


def _op_in(text: str) -> str | None:
    generic, named = _GENERIC_OP.search(text), _NAMED_OP.search(text)
    if generic and generic[1] == "torch.operator":
        return generic[2] or generic[1]
    return (named[1] or named[2]) if named else generic[1] if generic else None


def _stacks(lines: Sequence[str]) -> list[list[str]]:
    stacks: list[list[str]] = []
    for frame in filter(None, map(_FRAME.fullmatch, lines)):
        if frame[1] == "0" or not stacks:
            stacks.append([])
        stacks[-1].append(frame[2].strip())
    return stacks


def _pattern(stack: Sequence[str]) -> tuple[str, Source | None] | None:
    """The innermost pattern that was rewriting, and the innermost line in the pattern's own project."""
    own = (i for i, frame in enumerate(stack) if "::matchAndRewrite(" in frame and not _is_plumbing(frame))
    index = next(own, None)
    if index is None:
        return None
    name = _last_name(stack[index].partition("::matchAndRewrite(")[0])
    places = (found for frame in stack[: index + 1] if (found := _FRAME_PLACE.search(frame)))
    outside = (found for found in places if "llvm-project/" not in found[1] and re.search(r"\.(cpp|cc)$", found[1]))
    found = next(outside, None) or _FRAME_PLACE.search(stack[index])
    return name, Source(found[1], int(found[2])) if found and int(found[2]) else None


def _is_plumbing(frame: str) -> bool:
    return bool(_TOOL_FRAME.match(frame) or _MLIR_PATTERNS.match(frame))


def _last_name(qualified: str) -> str:
    """`a::b::Pattern<c::Op>` as `Pattern<Op>`."""
    return re.sub(r"(?:\w+|\(anonymous namespace\))::", "", qualified)


def _pass_in(frames: Sequence[str]) -> str | None:
    running = (frame for frame in frames if "::runOnOperation(" in frame and not _is_plumbing(frame))
    return next((_last_name(frame.partition("::runOnOperation(")[0]) for frame in running), None)


def _only_pass(text: str) -> str | None:
    """The pass that a command line names, if it runs no other."""
    for command in re.findall(r"(?:Program arguments|Args): +\S*-opt (.*)", text):
        flags = re.findall(r"(?<!\S)--?([a-z][\w-]+)", command)
        passes = [each for each in flags if not each.startswith(("mlir-", "debug", "split-input", "verify-", "allow-"))]
        if len(passes) == 1 and "pipeline" not in passes[0]:
            return str(passes[0])
    return None


def _op_being_converted(text: str) -> str | None:
    """From the output of `--debug`: the last op that was taken up, if nothing says that it was done with."""
    before, found, last = text.rpartition("Legalizing operation : ")
    unfinished = found and "//===--" not in last and _first_sign(last)
    return _op_in(f"op {last[: _first_sign(last)]}") if unfinished and before else None


def _op_of_pattern(frames: Sequence[str]) -> str | None:
    """The C++ class of the op that the innermost pattern matches, which is all that a stack shows."""
    found = (re.search(r"::matchAndRewrite\((?:\w+::)*(\w+Op),", frame) for frame in frames)
    name = next((each[1] for each in found if each), None)
    return "torch.operator" if name == "OperatorOp" else name


def _pasted_line(text: str, op: str | None) -> Source | None:
    """The one line of a program pasted with the log that has this op, numbered as in the paste."""
    written = rf'^[ \t]*{syntax.VALUE}(?::\d+)? = (?:torch\.operator "{re.escape(op or "")}"|{re.escape(op or "")} ).*'
    found = list(re.finditer(written, text, re.MULTILINE)) if op else []
    if len({each[0].strip() for each in found}) != 1:
        return None
    return Source("log", text.count("\n", 0, found[0].start()) + 1, clipped(found[0][0].strip(), 400))
