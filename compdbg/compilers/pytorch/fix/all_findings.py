"""Looks for one patch that cures a whole program. One break hides the next, so each cure is followed by a new look."""

import linecache
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from compdbg.compilers.pytorch.fix.attempts import Attempts, TriedChange
from compdbg.compilers.pytorch.fix.case import Case
from compdbg.compilers.pytorch.fix.change import Change, FixResult, Loss, Trial
from compdbg.compilers.pytorch.fix.cures.candidates import Candidate, candidates
from compdbg.compilers.pytorch.fix.edits import patched
from compdbg.compilers.pytorch.fix.verdict import Judge
from compdbg.compilers.pytorch.judge.trials.trials import UntriableError, sentence
from compdbg.model import FAULTS, Finding, Run
from compdbg.model.results.fix import Fix, Totals
from compdbg.model.text import counted
from compdbg.search.minimizing import least

MAX_TRIALS = 40
MAX_TRIES = 2
"""Of one change, which may fail until another has been made."""
SAME_WORK = 0.95
"""Two runs compile as much if one has this share of the other's operations. A break adds a few of its own."""

_ORDER = (*FAULTS, "graph_break", "recompile_limit", "recompile", "specialized")


@dataclass(frozen=True)
class _State:
    """The program with some changes."""

    parts: tuple[Change, ...]
    attempt: TriedChange
    quick: bool = False
    """Its trial left the backend out."""

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.attempt.trial.findings

    @property
    def totals(self) -> Totals:
        return self.attempt.trial.totals or Totals()

    @property
    def obstacles(self) -> frozenset[object]:
        return frozenset((each.source, each.message) for each in self.findings if each.kind in (*FAULTS, "graph_break"))

    def count(self, *kinds: str) -> int:
        return sum(each.kind in kinds for each in self.findings)

    def compiles_as_much_as(self, other: "_State") -> bool:
        return self.totals.operations >= SAME_WORK * other.totals.operations - 1

    def is_better_than(self, other: "_State") -> bool:
        """To run more of the program eagerly is no gain, unless it ends a fault."""
        if self.count(*FAULTS) != other.count(*FAULTS):
            return self.count(*FAULTS) < other.count(*FAULTS)
        if not (self.compiles_as_much_as(other) and other.compiles_as_much_as(self)):
            return self.compiles_as_much_as(other) and not self.count(*FAULTS)
        # Compiles come before breaks, since one break in a loop cuts a model into more graphs than several outside it.
        mine, theirs = (
            (it.count("recompile_limit"), it.totals.compiles, it.totals.graph_breaks, it.count("specialized"))
            for it in (self, other)
        )
        return mine < theirs and not self.count(*FAULTS)


class AllFindings:
    def __init__(self, attempts: Attempts, findings: Mapping[str, Finding]) -> None:
        """`findings` has one for each function that is to be cured."""
        self._attempts, self._findings = attempts, findings
        self._tries: Counter[str] = Counter()
        self._tried_among: set[tuple[object, ...]] = set()
        """Each change, with the breaks and faults that the program had. Another try needs others."""
        self._for_sizes: set[Change] = set()
        """The changes that were made for a recompile."""
        self._seen: dict[tuple[frozenset[Change], bool], _State | None] = {}
        self._best: dict[bool, _State] = {}
        """By whether it changes a library."""

    def run(self) -> str:
        attempts = self._attempts
        self._cases = attempts.trials.cases(self._findings)
        attempts.take_control(check=any(each.kind == "wrong_result" for each in attempts.trials.run.findings))
        control = attempts.control
        if attempts.trials.crashed and any(case.finding.kind == "crash" for case in self._cases):
            control = Trial(findings=self._cases[0].run.findings, run=self._cases[0].run)
        elif control.trouble or not control.findings:
            lack = control.trouble or "it has no finding"
            raise UntriableError(attempts.trials.doubt or sentence(f"in the worker, without any patch, {lack}"))
        state = self._start = _State((), TriedChange(Change(), control))
        own = self._cure(state, False)
        if any(candidate.in_library for case in self._cases_in(own) for candidate in candidates(case)):
            # Symbolic sizes make every trial slow, and a break that is cured may need none, or other ones.
            parts = [each for each in own.parts if each not in self._for_sizes]
            self._cure((self._state(parts, False) if parts else None) or state, True)
        if not self._best:
            tried = f"none of {attempts.count} trials gave a gain" if attempts.count else "no known change applies"
            return f"No patch for the whole program ({tried})"
        last = " The last also needs its patch for the library." if True in self._best else ""
        return f"One patch for the whole program, tried on {attempts.trials.extent}.{last}"

    def fixes(self) -> list[Fix]:
        """That of the user's own files, and then one that does better by changing a library too."""
        return [self._fix(self._best[key]) for key in sorted(self._best)]

    def _fix(self, state: _State) -> Fix:
        attempt, calls_left_out = state.attempt, self._attempts.trials.calls_left_out
        doubts = [Judge(case, self._attempts.control, calls_left_out).doubt(attempt.trial) for case in self._cases]
        if state.quick:
            doubts.insert(0, "the search ended before it was tried with your backend.")
        if state.count(*FAULTS):
            doubts.insert(0, "a fault remains, so its results could not be compared.")
        fix = self._attempts.fix(attempt, attempt.doubt or next(filter(None, doubts), None))
        return replace(fix, summary="; ".join(each.summary for each in state.parts))

    def _cure(self, start: _State, with_libraries: bool) -> _State:
        """Dynamo alone decides breaks and most recompiles, so those are first tried without the slow backend."""
        is_slow = any(case.survey.options.get("backend") != "eager" for case in self._cases)
        if is_slow and self._attempts.trials.tried == "replay" and not start.count(*FAULTS):
            sketch = self._fewest(self._climb(start, with_libraries, True), start)
            real = self._state(sketch.parts, False) if sketch is not start else None
            self._best = {key: each for key, each in self._best.items() if not each.quick}
            self._keep(real)
            # A fault that only the backend shows may have a cure of its own.
            if real and (found := self._climb(real, with_libraries, False)).is_better_than(start):
                return found if found is real else self._fewest(found, start)
            self._keep(start)
        return self._fewest(self._climb(start, with_libraries, False), start)

    def _climb(self, start: _State, with_libraries: bool, quick: bool) -> _State:
        best = state = start
        while (found := self._step(state, with_libraries, quick)) is not None or state is not best:
            # From a dead end it goes back, and on with the changes that it has not tried.
            state = found or best
            if state.is_better_than(best):
                self._keep(best := state)
        return best

    def _step(self, state: _State, with_libraries: bool, quick: bool) -> _State | None:
        """The first change that gains something; failing that, one that at least leads past its finding."""
        onward: list[_State] = []
        for case in self._cases_in(state):
            for candidate in candidates(case):
                if self._attempts.count >= MAX_TRIALS:
                    return None
                if candidate.in_library <= with_libraries and _may_gain(candidate, case):
                    if gained := self._search(state, case, candidate, quick, onward):
                        return gained
                    if onward and not case.is_fault:
                        return onward[0]
        return next(iter(onward), None)

    def _search(
        self, state: _State, case: Case, candidate: Candidate, quick: bool, onward: list[_State]
    ) -> _State | None:
        gains: dict[Change, _State] = {}

        def works(change: Change) -> FixResult:
            parts, made = (*state.parts, change), state.attempt.change
            is_new = (frozenset(parts), quick) not in self._seen and not made.includes(change)
            among = (change.summary, change.edits, quick, state.obstacles)
            if not is_new or among in self._tried_among or self._tries[change.summary] >= MAX_TRIES:
                return FixResult(False)
            self._tried_among.add(among)
            if not case.is_fault and case.finding.kind != "graph_break":
                self._for_sizes.add(change)
            self._tries[change.summary] += not quick or self._tries[change.summary] < MAX_TRIES - 1
            if (new := self._state(parts, quick, case)) is None:
                return FixResult(False)
            gained, went_on = new.is_better_than(state), _goes_on(state, new, case.finding)
            if gained or went_on:
                tried = self._attempts.on_both_sides(case, new.attempt, change, quick)
                if tried.trial.trouble:
                    self._attempts.reject(change, tried.trial.trouble)
                    return FixResult(False)
            if gained:
                gains[change] = new
            else:
                onward.extend([new] if went_on else [])
                self._attempts.reject(change, _why_not(state, new))
            return FixResult(gained, new.findings)

        found = candidate.search(works)
        return None if found is None else gains.get(found)

    def _state(self, parts: Sequence[Change], quick: bool, case: Case | None = None) -> _State | None:
        """None if the parts cannot be tried together, or their trial is of no use."""
        key, case = (frozenset(parts), quick), case or self._cases[0]
        if key not in self._seen:
            attempt = self._attempts.make(case, parts[-1], sum(parts[:-1], Change()), quick)
            trouble = attempt and (attempt.trial.trouble or self._cached_fault(attempt))
            if trouble:
                self._attempts.reject(parts[-1], trouble)
            self._seen[key] = _State(tuple(parts), attempt, quick) if attempt and not trouble else None
        return self._seen[key]

    def _cached_fault(self, attempt: TriedChange) -> str | None:
        trials, cases = self._attempts.trials, self._cases
        is_cured = not any(each.kind in FAULTS for each in attempt.trial.findings)
        if not is_cured or trials.tried != "replay" or not any(case.leaves_code_cached for case in cases):
            return None
        cached = trials.trial(patched(cases[0].texts, attempt.change.edits), cold=False)
        remains = cached.trouble or any(each.kind in FAULTS for each in cached.findings)
        return "with what the unpatched program has left in torch's disk cache, the fault remains" if remains else None

    def _fewest(self, best: _State, start: _State) -> _State:
        """Without every part that it can do without."""
        if best is start or len(best.parts) < 2:
            return best
        kept = [best]

        def suffice(parts: Sequence[Change]) -> bool:
            state = self._state(parts, best.quick) if parts else None
            if state is not None and not best.is_better_than(state) and state.count(*FAULTS) <= best.count(*FAULTS):
                kept.append(state)
            return state is kept[-1]

        self._attempts.trials.tell("Dropping what is not needed")
        least(best.parts, suffice)
        self._keep(kept[-1])
        return kept[-1]

    def _keep(self, state: _State | None) -> None:
        rival = self._best.get(False) if state and state.attempt.change.in_library else None
        if state is not None and state.is_better_than(rival or self._start):
            known = self._best.get(state.attempt.change.in_library)
            if known is not None and known.quick == state.quick and known.is_better_than(state):
                return
            self._best[state.attempt.change.in_library] = state
            left = sum(not each.expected for each in state.findings)
            self._attempts.trials.tell(f"So far: {state.totals}; {counted(left, 'finding')} left")

    def _cases_in(self, state: _State) -> Iterator[Case]:
        """Faults first, since the calls end at one, and then breaks, whose cure ends the recompiles that they cause."""
        run: Run = state.attempt.trial.run or self._cases[0].run
        known = [
            each
            for each in state.findings
            if each.kind in _ORDER and not (each.expected and each.kind == "graph_break")
        ]
        faults = [each for each in known if each.kind in FAULTS]
        for finding in faults[:1] or sorted(
            known, key=lambda each: (each.because is not None, _ORDER.index(each.kind))
        ):
            name = function_with(run, finding)
            if original := next((each for each in self._cases if each.calls[0].function == name), None):
                calls = tuple(call for call in run.calls if call.function == name)
                yield Case(run, finding, calls, self._texts(run), original.survey, original)

    def _texts(self, run: Run) -> Mapping[str, str]:
        """A cure can lay bare a line in a file of a library that the recording never reached."""
        texts = self._attempts.trials.texts
        for source in (each.source for each in run.findings if each.source and each.source.package):
            if source.file not in texts:
                texts[source.file] = "".join(linecache.getlines(source.file))
        return texts


def function_with(run: Run, finding: Finding) -> str | None:
    """The compiled function whose call has a finding."""
    for call in sorted(run.calls, key=lambda call: call.number != finding.call):
        if call.number == finding.call or any(each.id == finding.compile for each in run.compiles_of(call)):
            return call.function
    return None


def _may_gain(candidate: Candidate, case: Case) -> bool:
    return case.is_fault or not Loss.ONE_LINE <= candidate.loss <= Loss.ONE_FUNCTION


def _goes_on(old: _State, new: _State, finding: Finding) -> bool:
    """Whether the finding is gone, though what it hid is no better."""
    if finding.kind in FAULTS:
        faults = (each for each in new.findings if each.kind in FAULTS)
        return all((each.call or 0) >= (finding.call or 0) and each.source != finding.source for each in faults)
    remains = any(
        finding.identity.is_like(found.identity) and found.subject == finding.subject for found in new.findings
    )
    return finding.kind == "graph_break" and not remains and not new.count(*FAULTS)


def _why_not(old: _State, new: _State) -> str:
    if fault := next((each for each in new.findings if each.kind in FAULTS), None):
        return (
            "the fault remains"
            if any(fault.identity.is_like(known.identity) for known in old.findings)
            else f"it leads to: {fault.title}"
        )
    return "it gains nothing" if new.compiles_as_much_as(old) else "it leaves more of the program to eager mode"
