"""Runs a Julia script with Collect.jl loaded, and makes a run of what that and Julia's output show."""

import os
import re
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from compdbg.compilers.julia import blame, collected, logs
from compdbg.compilers.julia.collected import Collected, Instance
from compdbg.errors import CompdbgError
from compdbg.formats.archive import Bundle
from compdbg.formats.streams import decoded
from compdbg.model import Compile, Failure, Run, Source
from compdbg.process import confinement
from compdbg.process.children import Ended, run_child
from compdbg.process.scratch import Scratch

SECONDS = 300.0

_MARK = "\n-- compdbg: the script has ended --\n"
_MAX_FILE = 2_000_000
_INTERPRETER = re.compile(r"access to invalid|must terminate in `return`|unsupported or misplaced expression")
_SYNTAX = re.compile(r"^(?:syntax: |(?:Base\.Meta\.)?ParseError)")


@dataclass
class _Files:
    """The user's files that the code refers to, read as they are met."""

    script: Path
    texts: dict[str, str] = field(default_factory=dict)

    def locate(self, file: str | None, line: int) -> Source | None:
        if not file or line <= 0:
            return None
        if os.path.realpath(file) == os.path.realpath(self.script):
            file = str(self.script)
        elif file not in self.texts and os.path.isabs(file) and logs.is_users(file) and os.path.isfile(file):
            with open(file, "rb") as opened:
                self.texts[file] = decoded(opened.read(_MAX_FILE))
        lines = self.texts.get(file, "").split("\n")
        return Source(file, line, lines[line - 1].strip() if file in self.texts and line <= len(lines) else None)


def record(path: Path, content: bytes, flags: Sequence[str], timeout: float | None) -> Bundle:
    julia = shutil.which("julia")
    if julia is None:
        raise CompdbgError(
            "Julia is not installed (there is no julia on the PATH); get it from https://julialang.org/install"
        )
    limit = timeout or SECONDS
    ended, found = _run(julia, path, flags, limit)
    finished = _MARK in ended.stderr
    out, err = (each.partition(_MARK)[0] for each in (ended.stdout, ended.stderr))
    events = logs.events(err)
    _check_input(path, ended, finished, events)
    sys.stderr.write(out + ("" if events else err))
    notes = []
    if ended.signal and not finished:
        # The interpreter raises an error where the compiler dies, so this time Julia gets to exit.
        again, found = _run(julia, path, ["--compile=min", *flags], limit, is_repeat=True)
        if again.stderr.startswith(confinement.REFUSED):
            why = again.stderr.removeprefix(confinement.REFUSED).strip()
            notes.append(f"Julia died, and only a second run could give the generated code, but {why}.")
        else:
            notes.append(
                "Julia died, so the generated code comes from a second run, in the interpreter, which was kept from "
                "your files and from the network."
            )
    elif finished and (ended.signal or ended.status is None):
        notes.append("Julia died or hung while it inferred the generated code again, so some typed stages are missing.")
    files = _Files(path, {str(path): decoded(content)})
    output = f"{out}\n{err}"
    compiles = tuple(
        _compile(id, instance, files, events, output) for id, instance in enumerate(found.instances.values())
    )
    explained = {each.failure.traceback for each in compiles if each.failure}
    invalid = [each for each in found.instances.values() if each.problems]
    others = [each for each in events if each.text[:100_000] not in explained]
    others = [event for event in others if not any(event in _caused_by(each, events) for each in invalid)]
    failures = [_located(logs.failure_of(event, output), files) for event in others]
    if not finished and not any(event.kind == "signal" for event in events):
        failures += _unfinished(ended, limit, err)
    if found.version and not compiles:
        notes.append("The script specializes no generated function of its own, so there is no IR to show.")
    run = Run(
        "program",
        compiles=compiles,
        failures=tuple(failures),
        notes=(*notes, *found.notes),
        versions={"julia": found.version or "unknown"},
        options={"flags": repr(list(flags))} if flags else {},
        files=files.texts,
    )
    return Bundle(run)


def _run(
    julia: str, path: Path, flags: Sequence[str], limit: float, is_repeat: bool = False
) -> tuple[Ended, Collected]:
    """Flags before `--` are Julia's, and the rest are the script's arguments; without `--`, those with a dash are."""
    split = (
        flags.index("--") if "--" in flags else next((i for i, each in enumerate(flags) if each[:1] != "-"), len(flags))
    )
    own, arguments = flags[:split], flags[split + ("--" in flags) :]
    with Scratch() as folder:
        output = folder / "collected.jsonl"
        output.touch()
        environment = {
            "COMPDBG_JULIA_OUTPUT": str(output),
            "COMPDBG_JULIA_MARK": _MARK,
            "COMPDBG_JULIA_TYPES": str(int(not is_repeat)),
        }
        collector = f"--load={Path(__file__).with_name('Collect.jl')}"
        command = [julia, "--startup-file=no", "--color=no", *own, collector, os.path.join(".", path), *arguments]
        ended = run_child(
            confinement.confined(command, str(folder)) if is_repeat else command, limit, environment=environment
        )
        return ended, collected.read(output.read_text(encoding="utf-8", errors="replace"))


def _check_input(path: Path, ended: Ended, finished: bool, events: Sequence[logs.Event]) -> None:
    if not finished and ended.status is not None and ended.status > 0 and ended.stderr.startswith("ERROR: "):
        raise CompdbgError(f"julia did not start: {ended.stderr.splitlines()[0].removeprefix('ERROR: ')}")
    for event in events:
        if _SYNTAX.match(event.message) and event.kind == "uncaught" and len(events) == 1:
            place = re.search(r"# Error @ .*?:(\d+):\d+|\.jl:(\d+)", event.text)
            said = re.search(r"── (.*)", event.text)
            line = f"line {place[1] or place[2]}: " if place else ""
            raise CompdbgError(f"{path} is not valid Julia: {line}{said[1] if said else event.message}")


def _compile(id: int, instance: Instance, files: _Files, events: Sequence[logs.Event], output: str) -> Compile:
    stages = collected.stages_of(instance, files.locate)
    source = files.locate(instance.file, instance.line)
    failure = None
    if instance.problems:
        failure = blame.invalid_code(instance, files.locate, files.texts, _caused_by(instance, events), output)
    elif instance.thrown:
        # Where the script caught the error, or inference met it on a path that never ran, nothing went wrong.
        event = next((each for each in events if each.message and each.message.rstrip("…") in instance.thrown), None)
        detail = f"The generator of `{instance.signature}` raised an error."
        if event is not None:
            failure = replace(_located(logs.failure_of(event, output), files), stage="generator", detail=detail)
    return Compile(
        id=str(id),
        function=instance.name,
        frame=str(id),
        outcome="error" if failure or instance.thrown else "ok",
        source=source and replace(source, function=instance.signature),
        backend="julia",
        stages=stages,
        failure=failure,
    )


def _caused_by(instance: Instance, events: Sequence[logs.Event]) -> list[logs.Event]:
    """The errors that invalid code can cause, the worst first. Only newer versions say what they were compiling."""

    def fits(event: logs.Event) -> bool:
        if event.subject:
            return instance.name in event.subject
        return event.kind != "uncaught" or event.stage is not None or bool(_INTERPRETER.search(event.message))

    return sorted(filter(fits, events), key=lambda event: event.kind != "signal")


def _located(failure: Failure, files: _Files) -> Failure:
    return replace(failure, source=failure.source and files.locate(failure.source.file, failure.source.line))


def _unfinished(ended: Ended, limit: float, printed: str) -> list[Failure]:
    if ended.status is None:
        hint = "If the script is just slow, allow it more time, as with `--timeout=3600`."
        message, exception, hints = f"The script did not finish within {limit:g} s.", "timeout", (hint,)
        return [
            Failure(message, "crash", exception, detail="It hangs, or is very slow, so it was stopped.", hints=hints)
        ]
    if ended.signal:
        detail = "Julia died without a report."
        return [
            Failure(
                f"Julia died of {ended.signal}.",
                "crash",
                ended.signal,
                detail=detail,
                hints=(),
                traceback=printed[-100_000:] or None,
            )
        ]
    return []
