"""Reads Julia's internal errors, crashes and uncaught errors, with the compiler's pass from the stack under them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from compdbg.model import Failure, Run, Source

_START = re.compile(
    r"^[ \t]*(?:(?P<internal>Internal error: (?:encountered unexpected|during type inference|stack overflow).*)"
    r"|(?:\[\d+\] )?signal \(?(?P<signal>\d+)\b.*: .*|(?P<uncaught>ERROR: .*))",
    re.MULTILINE,
)
_NATIVE_FRAME = re.compile(r"\s*(\S+|top-level scope|macro expansion) at (\S.*?):(\d+)(?: \[inlined\])?\s*")
_FRAME = re.compile(r"^ *\[\d+\] ([^\s(]+).*?(?:\n\s+@ (?:[\w.]+ )?| at )(\S+?):(\d+)", re.MULTILINE)
_IN_COMPILER = re.compile(r"(?:^|[/\\])(?:compiler|Compiler[/\\]src)[/\\]")
_IN_JULIA = re.compile(r"^\.[/\\]|^none$|[/\\](?:share[/\\]julia|stdlib|\.julia[/\\]packages)[/\\]|\.(?:c|cpp|h)$")
_DRIVERS = ("run_passes", "run_passes_ipo_safe")
_SIGNALS = {4: "SIGILL", 6: "SIGABRT", 7: "SIGBUS", 8: "SIGFPE", 11: "SIGSEGV"}
_HEAD = re.compile(r"argextype called on Expr with head :(\w+).*")

_MEANINGS = (
    (
        r"argextype|argument-position",
        "A call in the code has a nested expression{head} as an argument. In lowered code an argument must be a plain "
        "value: an SSA value, a slot, a global or a constant. Julia's own lowering never nests one, so a generated "
        "function or another IR transformation did, by wrapping a call round a statement such as `%new(...)`, "
        "`%splatnew(...)` or a `foreigncall`. Closures and keyword arguments lower to such statements.",
    ),
    (
        r"invalid SSAValue|SSA def|does not dominate|def after use|BoundsError",
        "This often comes from a statement that refers to an SSA value, a slot or a jump target that does not exist, "
        "as when an IR transformation adds statements or slots and does not renumber the rest.",
    ),
)
_MAX_MESSAGE = 200
_HINT = "`compdbg report SCRIPT.jl` validates the generated code, and names the statement and its line."


@dataclass(frozen=True)
class Event:
    """One error in the output."""

    kind: str
    """`internal` (Julia carries on), `signal` or `uncaught`."""
    message: str
    text: str
    stage: str | None = None
    exception: str | None = None
    compiler_source: Source | None = None
    callers: tuple[Source, ...] = ()
    """The user's lines on the stack, innermost first."""
    subject: str | None = None
    """The call that was being inferred."""


def read(text: str) -> Run | None:
    """None unless the text shows Julia's compiler failing."""
    found = [event for event in events(text) if event.kind == "internal" or ".jl:" in event.text]
    found = [event for event in found if event.kind != "uncaught" or event.stage]
    if not found:
        return None
    version = re.search(r"(?:Julia Version |julia-)(1\.\d+\.\d+)", text)
    return Run(
        "log",
        failures=tuple(failure_of(event, text, (_HINT,)) for event in found),
        versions={"julia": version[1] if version else "unknown"},
        notes=("A log does not hold the code that was compiled, so it cannot show the statement at fault.",),
    )


def is_users(file: str) -> bool:
    """As opposed to a file of Julia itself, or of an installed package."""
    return not _IN_JULIA.search(file)


def events(text: str) -> list[Event]:
    starts = list(_START.finditer(text))
    ends = [*(start.start() for start in starts[1:]), len(text)]
    return [_event(start, text[start.start() : end]) for start, end in zip(starts, ends, strict=False)]


def failure_of(event: Event, output: str, hints: tuple[str, ...] = ()) -> Failure:
    """`output` is all that was printed: from 1.12 on, the assertion stands apart from its error."""
    stray = _HEAD.search(output) if "argextype" in event.text else None
    message = "\n".join([stray[0].strip(), event.message]) if stray and stray[0] not in event.message else event.message
    clues = f"{message} {event.compiler_source.function if event.compiler_source else ''}"
    meaning = next((text for pattern, text in _MEANINGS if event.stage and re.search(pattern, clues)), "")
    where = f" ({event.compiler_source})" if event.compiler_source else ""
    what = f" on `{event.subject}`" if event.subject else ""
    opening = {
        "internal": f"Julia's compiler failed{what}{where}, printed an internal error and carried on.",
        "signal": f"Julia died of {event.exception}{where}.",
        "uncaught": f"Julia's compiler raised an error{where}." if event.stage else "The script raised an error.",
    }
    return Failure(
        message=message,
        kind="crash" if event.kind == "signal" else "error",
        exception=event.exception,
        stage=event.stage or ("runtime" if event.kind == "uncaught" else None),
        op=stray[1] if stray else None,
        source=event.callers[0] if event.callers else None,
        compiler_source=event.compiler_source,
        traceback=event.text[:100_000],
        detail=f"{opening[event.kind]} {meaning.format(head=f' (`{stray[1]}`)' if stray else '')}".strip()
        + (" The line shown only made the call." if event.callers and event.stage else ""),
        hints=hints,
    )


def _event(start: re.Match[str], text: str) -> Event:
    kind = start.lastgroup or "internal"
    lines = [line.strip() for line in text.split("\n")]
    native = [(index, found) for index, line in enumerate(lines) if (found := _NATIVE_FRAME.fullmatch(line[:1000]))]
    frames = [found.groups() for _, found in native] if kind != "uncaught" else _FRAME.findall(text)
    stack = [Source(file, int(line), function=function) for function, file, line in frames]
    subject = re.match(r"Internal error: during type inference of\s+(.*)", "\n".join(lines))
    if kind == "internal":
        said = [line for line in lines[1 : native[0][0] if native else 2] if line]
        said = [line for line in said if re.match(r"[\w.]+(?:Error|Exception)\b", line)] or [lines[0]]
    else:
        said = [re.sub(r"^ERROR: (?:LoadError: )*", "", lines[0])]
    exception = re.match(r"(?:\w+\.)*(\w+(?:Error|Exception))\b", said[0])
    inside = [frame for frame in stack if _IN_COMPILER.search(frame.file)]
    return Event(
        kind=kind,
        message=said[0] if len(said[0]) <= _MAX_MESSAGE else f"{said[0][:_MAX_MESSAGE]}…",
        text=text.strip("\n"),
        stage=_pass(inside, text),
        exception=_SIGNALS.get(int(start["signal"]), lines[0]) if start["signal"] else exception and exception[1],
        compiler_source=inside[0] if inside else None,
        callers=tuple(
            Source(frame.file, frame.line)
            for frame in stack
            if frame.line and is_users(frame.file) and frame not in inside
        ),
        subject=subject[1][:200] if subject else None,
    )


def _pass(frames: Sequence[Source], text: str) -> str | None:
    """What the optimizer's driver had called; else the part of the compiler in which the innermost frame lies."""
    names = [frame.function or "" for frame in frames if frame.function != "macro expansion"]
    inferring = next(
        (index for index, name in enumerate(names) if name.startswith(("typeinf", "abstract_"))), len(names)
    )
    driver = next((index for index, name in enumerate(names[:inferring]) if name in (*_DRIVERS, "optimize")), None)
    if driver is not None:
        return names[max(driver - 1, 0)]
    passes = (name for name in reversed(names[:inferring]) if name.endswith("_pass!"))
    if names:
        return next(passes, "inference")
    return "codegen" if re.search(r"\bemit_(?:function|expr)\b", text) else None
