"""Reads the journal of a process, and if that died, tells where."""

import contextlib
import linecache
import pickle
import re
import signal
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from compdbg.analysis.matching import Match
from compdbg.analysis.predict import walk
from compdbg.analysis.sizes import Point
from compdbg.compilers.pytorch.facts import stacks
from compdbg.compilers.pytorch.facts.stacks import Place
from compdbg.model import Call, Compile, Failure, Run, Source, Visit
from compdbg.process.endings import SIGNAL_WORDS, manner, signal_name
from compdbg.process.serving import STACK

RUN, CALLS, PARTS, POSITION = "run.pickle", "calls.pickle", "program.pickle", "position"
PIECE = "function-"
"""A file whose name starts so has the time of its writing, and what one function had recorded by then."""
POSITION_HEADER = struct.Struct("q?I")
"""The number of the latest call, whether it is running, and the length of its pickle, which follows."""

OUT_OF_DATE = "The recording lacks the later calls of a process, since its journal could not be written."

_REQUESTS = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGPIPE", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGXCPU")


@dataclass(frozen=True)
class Author:
    """The process that wrote a journal. This record comes before the run, in the same file."""

    name: str = "python"
    rank: int | None = None
    finished: bool = False
    """It wrote the whole recording as it ended."""
    cells: dict[str, str] = field(default_factory=dict)
    """The label of each notebook cell, by the name of the file that Python takes it for."""


def recover_parts(folder: Path) -> dict[str, bytes]:
    return {name: content for parts in _records(folder / PARTS) for name, content in parts.items()}


def author_of(folder: Path) -> Author:
    return next(_records(folder / RUN), Author())


def is_out_of_date(folder: Path) -> bool:
    return not author_of(folder).finished and not (folder / POSITION).exists()


def fatal_status(folder: Path) -> int | None:
    """The status of a process that is not our child, if it left word of the signal that killed it."""
    with contextlib.suppress(OSError):
        found = re.match(r"Fatal Python error: (.+)", (folder / STACK).read_text(errors="replace"))
        if found and found[1] in SIGNAL_WORDS:
            return -signal.Signals[SIGNAL_WORDS[found[1]]]
    return None


def unfinished_call(folder: Path) -> Call | None:
    call, running = _position(folder)
    return call if running and not author_of(folder).finished else None


def recover_child(folder: Path) -> Run:
    """For a process whose end we did not see. A pool kills its idle workers, which is worth no note."""
    if (status := fatal_status(folder)) is not None:
        return recover(folder, status)
    run, call = _written(folder), unfinished_call(folder)
    return run.with_notes(
        [f"A call of `{call.function}` had not finished when its process was last seen."] if call else []
    )


def recover_nothing(status: int | None) -> Run:
    """For a process that ended before it had a journal."""
    return _ended(Run("recording"), status, None, False, [])


def recover(folder: Path, status: int | None) -> Run:
    """All that was recorded, without findings. If a signal killed the process, it has the failure."""
    run, name = _written(folder), signal_name(status)
    if not author_of(folder).finished:
        return _ended(run, status, *_position(folder), _stack(folder))
    return run if name is None or name in _REQUESTS else _ended(run, status, None, False, _stack(folder))


def _written(folder: Path) -> Run:
    run = next((each for each in _records(folder / RUN) if isinstance(each, Run)), Run("recording"))
    if pieces := [each for path in folder.glob(f"{PIECE}*") for each in _records(path)]:
        run = run if author_of(folder).finished else _joined([run, *(each for _, each in sorted(pieces))])
    later = [call for call in _records(folder / CALLS) if call.number not in run.call_by_number]
    call, _ = _position(folder)
    return replace(run, calls=(*run.calls, *later), call_count=max(run.call_count, call.number if call else 0))


def _joined(runs: Sequence[Run]) -> Run:
    """Where several have one part, the last has it right."""
    calls = {each.number: each for run in runs for each in run.calls}
    compiles = {each.id: each for run in runs for each in run.compiles}
    return replace(
        runs[-1],
        calls=tuple(calls[number] for number in sorted(calls)),
        compiles=tuple(sorted(compiles.values(), key=lambda each: each.call or 0)),
        caches=tuple({each.frame: each for run in runs for each in run.caches}.values()),
        files={name: text for run in runs for name, text in run.files.items()},
        modules={file: module for run in runs for file, module in run.modules.items()},
        notes=tuple(dict.fromkeys(note for run in runs for note in run.notes)),
    )


def _ended(run: Run, status: int | None, call: Call | None, running: bool, places: Sequence[Place]) -> Run:
    name = signal_name(status)
    if name is None or name in _REQUESTS:
        return run.with_notes([f"The recording was cut short: the process {manner(status)}."])
    failure = Failure(f"The process {manner(status)}.", "crash", name, traceback=_traceback(places))
    backward = any(place.function in ("_backward_impl", "CompiledFunctionBackward") for place in places)
    if call is None or not (running or backward):
        failure = replace(failure, source=_source(run, stacks.users_place(places)))
        return replace(run, failures=(*run.failures, failure))
    known = run.call_by_number.get(call.number, call)
    call = _crashed(run, replace(known, outcome="unfinished"), replace(failure, backward=backward), places)
    return replace(run, calls=(*(each for each in run.calls if each.number != call.number), call))


def _crashed(run: Run, call: Call, failure: Failure, places: Sequence[Place]) -> Call:
    made = [compile for compile in run.compiles if compile.call == call.number]
    match, visits = _last_match(run, call)
    compile = made[-1] if made else match.compile if match else None
    if made:
        first = [Visit(made[0].frame, made[0].id, direct=not visits or visits[0].frame == made[0].frame)]
        visits = list(call.visits) or first
    entered = [index for index, place in enumerate(places) if place.function == "compile_wrapper"]
    within = places[entered[0] :] if entered else places
    generated = [place for place in within if stacks.is_generated(place.file) or "<eval_with_key>" in place.file]
    if compile is not None and compile.outcome == "unfinished":
        failure = replace(failure, stage=stacks.stage_of(places), source=compile.source, likely=True)
    elif match is not None and match.fatal and not made and not generated:
        guard = match.compile.guards[match.failed[0]]
        message = f"{failure.message} It was checking the guard `{guard.text}` of compile {match.compile.id}."
        expressions = {"guard": guard.expr} if guard.expr is not None else {}
        failure = replace(failure, message=message, stage="guard", source=guard.source, expressions=expressions)
    elif places:
        failure = replace(failure, stage="runtime", source=_source(run, stacks.users_place(within)))
        failure = _in_kernel(failure, generated[-1], compile) if generated and compile else failure
    return replace(call, failure=failure, visits=tuple(visits), compile=visits[0].compile if visits else None)


def _last_match(run: Run, call: Call) -> tuple[Match | None, list[Visit]]:
    """The compile that the call had come to by its guards, and the frames on the way."""
    earlier = [each for each in run.calls if each.function == call.function and each.visits]
    if not earlier:
        return None, []
    steps = walk(run, Point(earlier[-1], {}, call.values))
    reached = [step.match if step.match and (step.match.passes or step.match.fatal) else None for step in steps]
    pairs = zip(earlier[-1].visits, reached, strict=False)
    visits = [replace(visit, compile=match.compile.id if match else None, observed={}) for visit, match in pairs]
    return next(filter(None, reversed(reached)), None), visits


def _in_kernel(failure: Failure, place: Place, compile: Compile) -> Failure:
    from compdbg.compilers.pytorch.record.errors.runtime_errors import blame_among, nodes_at

    stages = [stage for stage in compile.stages if stage.backward == failure.backward and not stage.is_pass]
    if nodes := nodes_at(place, stages):
        return blame_among(failure, nodes, next(stage for stage in reversed(stages) if stage.graph))
    # A disk cache hides which nodes a kernel holds.
    traced = next((stage for stage in compile.stages if stage.graph), None)
    nodes = [node for node in traced.graph.nodes if node.kind == "op"] if traced and traced.graph else []
    return replace(blame_among(failure, nodes, traced), op=None, node=None) if traced and nodes else failure


def _records(path: Path) -> Iterator[Any]:
    """Our own process wrote them, in a folder of our own. The last may be cut short."""
    with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError), path.open("rb") as file:
        while True:
            yield pickle.load(file)


def _position(folder: Path) -> tuple[Call | None, bool]:
    with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError, struct.error):
        content = (folder / POSITION).read_bytes()
        number, running, length = POSITION_HEADER.unpack_from(content)
        return replace(pickle.loads(content[POSITION_HEADER.size :][:length]), number=number), running
    return None, False


def _stack(folder: Path) -> list[Place]:
    """Outermost first. A thread of OpenMP's has no stack in Python, so the thread that started it stands for it."""
    try:
        threads = (folder / STACK).read_text(errors="replace").split("\n\n")
    except OSError:
        return []
    threads.sort(key=lambda text: (not text.startswith("Current thread"), "compile_wrapper" not in text))
    found = (re.findall(r'File "(.+)", line (\d+) in (\S+)', text) for text in threads)
    cells, frames = author_of(folder).cells, next(filter(None, found), [])[::-1]
    start = next((index for index, frame in enumerate(frames) if Path(frame[0]).name in cells), 0)
    return [Place(cells.get(Path(file).name, file), int(line), function) for file, line, function in frames[start:]]


def _source(run: Run, place: Place | None) -> Source | None:
    if place is None:
        return None
    lines = run.files.get(place.file, "").splitlines() or linecache.getlines(place.file)
    text = "".join(lines[place.line - 1 : place.line]).strip()
    return Source(place.file, place.line, text or None, place.function, stacks.package_of(place.file))


def _traceback(places: Sequence[Place]) -> str | None:
    start = next((index for index, place in enumerate(places) if stacks.is_users(place.file)), 0)
    return "".join(f'  File "{file}", line {line}, in {function}\n' for file, line, function in places[start:]) or None
