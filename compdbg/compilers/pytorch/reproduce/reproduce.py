"""Chooses a sketch, cuts it down, runs it, and says what came of that."""

import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from importlib import metadata
from typing import NamedTuple

from compdbg.compilers.pytorch.facts.spelling import UnwritableError, comment
from compdbg.compilers.pytorch.reproduce.from_graph import sketch_from_graph
from compdbg.compilers.pytorch.reproduce.from_source import sketch_from_source
from compdbg.compilers.pytorch.reproduce.goal import Goal, describe, goal_of, is_met
from compdbg.compilers.pytorch.reproduce.script import Script, Sketch, write
from compdbg.compilers.pytorch.reproduce.trials import ScriptTrials
from compdbg.errors import CompdbgError
from compdbg.model import Run
from compdbg.model.results.reproduction import Reproduction
from compdbg.model.text import counted
from compdbg.process.children import Ended
from compdbg.search.minimizing import least

CUTTING_SECONDS = 180
_UNTRUSTED = "Not run, since the recording came from a file: read the script first, or export it with --trust."


class _Choice(NamedTuple):
    sketch: Sketch
    pieces: Sequence[Hashable]
    calls: Sequence[int]

    def script(self, goal: Goal) -> Script | None:
        try:
            return write(self.sketch.body(self.pieces, self.calls), goal)
        except UnwritableError:
            return None


def reproduce(run: Run, may_run: bool, progress: Callable[[str], None] = lambda text: None) -> Reproduction:
    """Raises `CompdbgError` if the recording holds too little to write any script."""
    goal = goal_of(run)
    sketches = _sketches(run, goal, may_run)
    whole = next(
        (choice for sketch in sketches if (choice := _Choice(sketch, sketch.starts[-1], sketch.calls)).script(goal)),
        None,
    )
    whole = whole or next(choice for sketch in sketches for choice in _starts(sketch, goal))
    if not may_run:
        return _finished(run, goal, whole, None, _UNTRUSTED)
    try:
        here = metadata.version("torch")
    except metadata.PackageNotFoundError:
        return _finished(run, goal, whole, None, "Not run, since torch is not installed here.")
    trials = ScriptTrials(goal, timeout=300 + 10 * sum(each.seconds or 0 for each in run.compiles[-20:]))
    search = _Search(goal, trials, progress)
    for choice, finished in search.candidates(sketches) if goal.finding else ():
        progress("Running the reproducer in a new process")
        if is_met(goal, ending := search.run(choice)):
            return _finished(run, goal, choice, True, _success(goal, choice, finished, ending, here))
    progress("Running the reproducer in a new process")
    ending = search.run(whole)
    if goal.finding is None:
        return _finished(run, goal, whole, None, f"There is no fault to reproduce. The script {describe(ending)}.")
    if is_met(goal, ending):
        return _finished(run, goal, whole, True, _success(goal, whole, False, ending, here))
    return _finished(run, goal, whole, False, f"Did not reproduce: with torch {here}, the script {describe(ending)}.")


def _sketches(run: Run, goal: Goal, may_run: bool) -> list[Sketch]:
    """A graph cuts down further, but the source is the more faithful, which counts where nothing can be tried."""
    in_graph = goal.is_fault and goal.stage != "trace" and may_run
    sketches, problems = [], []
    for make in (sketch_from_graph, sketch_from_source) if in_graph else (sketch_from_source, sketch_from_graph):
        try:
            sketch = make(run, goal)
            if next(_starts(sketch, goal), None) is None:
                sketch.body(sketch.starts[-1], sketch.calls[-1:])
            sketches.append(sketch)
        except UnwritableError as error:
            problems.append(str(error))
        except RecursionError:
            problems.append("its source is nested too deeply")
    sketches = [sketch for sketch in sketches if next(_starts(sketch, goal), None)]
    if not sketches:
        raise CompdbgError(f"cannot write a reproducer: {', and '.join(problems) or 'the recording lacks its inputs'}")
    return sketches


def _starts(sketch: Sketch, goal: Goal) -> Iterator[_Choice]:
    """An earlier call that cannot be written, as when it had other arguments, is left out."""
    for pieces in sketch.starts:
        calls = [call for call in sketch.calls if _Choice(sketch, pieces, [call]).script(goal)]
        if calls[-1:] == list(sketch.calls[-1:]):
            yield _Choice(sketch, pieces, calls)


@dataclass
class _Search:
    goal: Goal
    trials: ScriptTrials
    progress: Callable[[str], None]

    def __post_init__(self) -> None:
        self._endings: dict[str, Ended] = {}

    def run(self, choice: _Choice) -> Ended:
        text = _text(choice, self.goal)
        if text not in self._endings:
            self._endings[text] = self.trials.in_new_process(text)
        return self._endings[text]

    def candidates(self, sketches: Sequence[Sketch]) -> Iterator[tuple[_Choice, bool]]:
        """Those that fail alike in a fork, the smallest first, each with whether it was cut as far as it goes."""
        for hurried in (True, False):
            for sketch in sketches:
                self.progress(f"Trying the recorded {sketch.unit}s")
                start = next((each for each in _starts(sketch, self.goal) if self._works(each, hurried)), None)
                # Nearly any function recompiles for some reason, so cutting would lose the recorded one.
                if start is not None and self.goal.kind != "recompile":
                    yield self._cut(start, hurried)
                if start is not None:
                    yield start, False

    def _works(self, choice: _Choice, hurried: bool) -> bool:
        script = choice.script(self.goal)
        return script is not None and self.trials.fails_alike(script, hurried)

    def _cut(self, start: _Choice, hurried: bool) -> tuple[_Choice, bool]:
        deadline = time.monotonic() + CUTTING_SECONDS
        sketch, last = start.sketch, start.calls[-1]

        def works(pieces: Sequence[Hashable], calls: Sequence[int]) -> bool:
            self.progress(f"Cutting down: trying {counted(len(pieces), sketch.unit)}")
            return time.monotonic() < deadline and self._works(_Choice(sketch, pieces, [*calls, last]), hurried)

        calls = least(start.calls[:-1], lambda calls: works(start.pieces, calls))
        pieces = least(start.pieces, lambda pieces: works(pieces, calls))
        return _Choice(sketch, pieces, [*calls, last]), time.monotonic() < deadline


def _text(choice: _Choice, goal: Goal) -> str:
    script = choice.script(goal)
    assert script is not None
    return script.text


def _success(goal: Goal, choice: _Choice, finished: bool, ending: Ended, version: str) -> str:
    sketch = choice.sketch
    size = sketch.body(choice.pieces, choice.calls).size
    whole = len(sketch.starts[-1])
    kept = f"{size} of {counted(whole, sketch.unit)}" if size < whole else counted(whole, sketch.unit)
    more = "" if finished or goal.kind == "recompile" else " It may be possible to cut it further."
    return (
        f"Reproduced with torch {version} in a new process, from {kept} and {counted(len(choice.calls), 'call')}: "
        f"the script {describe(ending).rstrip('.')}.{more}"
    )


def _finished(run: Run, goal: Goal, choice: _Choice, reproduced: bool | None, message: str) -> Reproduction:
    finding = goal.finding
    recorded = f"Recorded with torch {run.versions['torch']}" if "torch" in run.versions else "Recorded"
    fault = [f"{recorded}: {finding.title}", finding.message.partition("\n")[0][:400]] if finding else []
    origin = "The code comes from the recorded source." if choice.sketch.unit == "statement" else ""
    paragraphs = [*fault, message, f"{origin} Tensors have the recorded layouts, with made-up values.".strip()]
    header = "\n#\n".join(filter(None, map(comment, paragraphs)))
    # Python looks for an encoding in the first two lines, so no text of the recording's may stand there.
    text = f'"""A reproducer written by compdbg. It needs only torch."""\n\n{header}\n\n{_text(choice, goal)}'
    return Reproduction(reproduced, message, text)
