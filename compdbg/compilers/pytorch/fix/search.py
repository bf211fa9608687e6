"""Looks for patches by trying them.

A step tries the cures for a finding in turn, on top of the changes made so far. For one finding, the search is one
step, which goes on past its first success to offer alternatives. For a whole program it climbs: one break hides the
next, so each gain is followed by a new look at the patched program. A change that gains nothing but leads past its
finding is followed too, and from a dead end the search goes back to the best that it has seen.
"""

import contextlib
import itertools
import linecache
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from compdbg.compilers.pytorch.fix.attempts import Attempts, Variant
from compdbg.compilers.pytorch.fix.case import Case
from compdbg.compilers.pytorch.fix.change import Change, FixResult, Loss
from compdbg.compilers.pytorch.fix.cures.candidates import Candidate
from compdbg.compilers.pytorch.fix.diffs import rewritten
from compdbg.compilers.pytorch.fix.origins import cover_sites
from compdbg.compilers.pytorch.judge.evidence import Evidence
from compdbg.compilers.pytorch.judge.gains import MORE_EAGER, gains, why_no_better
from compdbg.compilers.pytorch.judge.observed import observed
from compdbg.compilers.pytorch.judge.trials.trials import Trials, UntriableError
from compdbg.compilers.pytorch.judge.verdict import Aim, Verdict, fix_from, lack_in, verdict
from compdbg.model import FAULTS, Finding, Run
from compdbg.model.results.fix import Fix
from compdbg.model.text import counted
from compdbg.search.minimizing import least

MAX_FIXES = 3
MAX_LATER_CANDIDATES = 2
"""How many more are tried once one is verified. They give up more, so they are only alternatives."""
MAX_TRIALS = 40
MAX_TRIES = 2
"""Of one change, which may fail until another has been made."""

_ORDER = (*FAULTS, "graph_break", "recompile_limit", "recompile", "specialized")


class _HandOverError(Exception):
    pass


class Search:
    def __init__(self, trials: Trials, cures: Callable[[Case], Sequence[Candidate]], hands_over: bool = False) -> None:
        """One that `hands_over` stops climbing once only a rerun can tell, since a search by reruns follows."""
        self.has_handed_over = False
        self.attempts = Attempts(trials)
        self._trials, self._cures, self._hands_over = trials, cures, hands_over
        self._aim: Aim | None = None
        self._found: dict[object, Variant] = {}
        """By candidate, or for a whole program by whether a library is changed."""
        self._tries: Counter[str] = Counter()
        self._tried_among: set[tuple[object, ...]] = set()
        """Each change, with the breaks and faults that the program had. Another try needs others."""
        self._made_for: dict[Change, Case] = {}
        self._gainless: set[Change] = set()
        """The changes that only led past their findings."""

    def run(self, findings: Mapping[str, Finding], whole: bool) -> None:
        """`findings` has one for each function that is to be cured."""
        trials = self._trials
        self.attempts.cases = _cases(trials, findings)
        first = self.attempts.cases[0]
        if not whole and not self._cures(first):
            return
        self._aim = None if whole else Aim(first.run, first.finding, first.calls)
        trials.options.tell("Trying the program as it is")
        control = trials.control(
            any(it.kind == "wrong_result" for it in (trials.run.findings if whole else [first.finding]))
        )
        if control.crashed and any(case.finding.kind == "crash" for case in self.attempts.cases):
            control = observed(first.run, ())
        lack = lack_in(control, self._aim) if self._aim else control.trouble
        if lack := lack or (None if control.findings else "it has no finding"):
            why = trials.distrust or f"In the worker, without any patch, {lack.rstrip('.')}."
            raise UntriableError(f"{why} So any change would seem to work.")
        self._start = Variant((), (), control)
        with contextlib.suppress(_HandOverError):
            self._cure_all() if whole else self._cure_one(first)

    def fixes(self) -> list[Fix]:
        """After a cancel, they are the best that the search had reached."""

        def rank(state: Variant) -> tuple[bool, bool, bool, Loss]:
            return not self._verdict(state).verified, _is_workaround(state), state.change.in_library, state.change.loss

        order = rank if self._aim else lambda state: state.change.in_library
        for part in (part for state in self._found.values() for part in state.parts):
            self.attempts.rejected.pop(part.summary, None)
        return [self._fix(state) for state in sorted(self._found.values(), key=order)[:MAX_FIXES]]

    def _fix(self, state: Variant) -> Fix:
        change, written = state.change, rewritten(state.patch)
        assert written is not None
        draft = Fix("; ".join(part.summary for part in state.parts), change.code, change.cost, False, written.diff)
        draft = replace(draft, rewrites=written.rewrites, library_patch=written.library_diff, tried=self._trials.tried)
        draft = replace(draft, workaround=_is_workaround(state))
        return fix_from(draft, self._verdict(state), self._start.seen, state.seen, self._trials.run)

    def _verdict(self, state: Variant) -> Verdict:
        return verdict(self._start.seen, state.seen, self._aim, state.change.doubt)

    def _cure_one(self, case: Case) -> None:
        later = 0
        for position, candidate in enumerate(self._cures(case)):
            sure = [state.change for state in self._found.values() if self._verdict(state).verified]
            if (sure and len(self._found) >= MAX_FIXES) or later >= MAX_LATER_CANDIDATES:
                break
            # A cure for one finding has to keep every call compiled.
            if candidate.loss is Loss.ONE_CALL or any(_is_outdone(candidate, change) for change in sure):
                continue
            later += bool(sure)

            def works(change: Change, position: int = position) -> FixResult:
                state = self.attempts.state((change,), False, case)
                if state and not self._verdict(state).objection:
                    state = self.attempts.examined(state)
                if state is None:
                    return FixResult(False)
                judged = self._verdict(state)
                is_assumed = change.assumes and judged.counterexample and not state.seen.counterexample
                if objection := (None if is_assumed else judged.objection) or self._false_cure(state):
                    self.attempts.rejected[change.summary] = objection
                    return FixResult(False, state.seen.findings)
                # A candidate that tries several changes goes on only to better ones.
                self._found[position] = state
                self._trials.options.tell(f"{'Verified' if judged.verified else 'Worked'}: {change.summary}")
                return FixResult(True)

            candidate.search(works)

    def _false_cure(self, state: Variant) -> str | None:
        """What ends a finding by keeping its code from being compiled must not pass for more than a workaround."""
        compiles_less = gains(self._start.seen, state.seen).get("operations") is False
        return MORE_EAGER if compiles_less and not _is_workaround(state) else None

    def _cure_all(self) -> None:
        own = self._cure(self._start, False)
        if any(candidate.in_library for case in self._cases_in(own) for candidate in self._cures(case)):
            # Symbolic sizes make every trial slow, and a break that is cured may need none, or other ones.
            parts = [part for part in own.parts if not _is_about_sizes(self._made_for[part].finding)]
            self._cure((self.attempts.state(parts, False) if parts else None) or self._start, True)

    def _cure(self, start: Variant, with_libraries: bool) -> Variant:
        """Dynamo alone decides breaks and most recompiles, so those are first tried without the slow backend."""
        is_slow = any(case.survey.options.get("backend") != "eager" for case in self.attempts.cases)
        if is_slow and not start.seen.faults:
            sketch = self._fewest(self._climb(start, with_libraries, True), start)
            real = self.attempts.state(sketch.parts, False) if sketch is not start else None
            self._found = {key: state for key, state in self._found.items() if not state.seen.without_backend}
            self._keep(real)
            # A finding that only the backend shows may have a cure of its own.
            found = self._climb(real, with_libraries, False) if real and _shows_more(real.seen, sketch.seen) else real
            if found and found.is_better_than(start):
                return found if found is real else self._fewest(found, start)
            self._keep(start)
        return self._fewest(self._climb(start, with_libraries, False), start)

    def _climb(self, start: Variant, with_libraries: bool, quick: bool) -> Variant:
        """A cure for one break can move another into the model. So compiling only that is tried from the start too."""

        def ascend(state: Variant, best: Variant) -> Variant:
            while True:
                if state is not best and state.is_better_than(best):
                    self._keep(best := state)
                found = self._step(state, self._offers(state), with_libraries, quick)
                if found is None and state is best:
                    return best
                state = found or best

        best = ascend(start, start)
        if not best.has_breaks:
            return best
        offers = (
            (case, candidate)
            for case, candidate in self._offers(start)
            if candidate.loss is Loss.ALL_BUT_THE_MODEL
            and candidate.change
            and not self._tries[candidate.change.summary]
        )
        narrowed = self._step(start, offers, with_libraries, quick)
        return ascend(narrowed, best) if narrowed else best

    def _step(
        self, state: Variant, offers: Iterable[tuple[Case, Candidate]], with_libraries: bool, quick: bool
    ) -> Variant | None:
        """The first change that gains something; failing that, one that at least leads past its finding."""
        onward: list[Variant] = []
        for case, candidate in offers:
            if self.attempts.count >= MAX_TRIALS:
                return None
            self._hand_over_if_due(state)
            may_gain = case.is_fault or not Loss.ONE_LINE <= candidate.loss <= Loss.ONE_FUNCTION
            if candidate.in_library <= with_libraries and may_gain:
                if gained := self._gain(state, case, candidate, quick, onward):
                    return gained
                if onward and not case.is_fault:
                    return onward[0]
        self._hand_over_if_due(state)
        return next(iter(onward), None)

    def _hand_over_if_due(self, state: Variant) -> None:
        if self._hands_over and (self.attempts.left_for_rerun or state.seen.distrust):
            self.has_handed_over = True
            raise _HandOverError

    def _offers(self, state: Variant) -> Iterator[tuple[Case, Candidate]]:
        """Compiling only the model ends every finding round it, so the cures for all of that kind go first."""
        for _, cases in itertools.groupby(self._cases_in(state), lambda case: case.finding.kind):
            later: list[tuple[Case, Candidate]] = []
            for case, candidate in ((each, offer) for each in cases for offer in self._cures(each)):
                if candidate.loss is Loss.ALL_BUT_THE_MODEL and not case.is_fault:
                    later.append((case, candidate))
                else:
                    yield case, candidate
            yield from later

    def _gain(
        self, state: Variant, case: Case, candidate: Candidate, quick: bool, onward: list[Variant]
    ) -> Variant | None:
        better: dict[Change, Variant] = {}
        spares_backend = quick and not _is_likely_last(state, case)

        def works(change: Change) -> FixResult:
            if not self._is_worth_trying(state, change, spares_backend):
                return FixResult(False)
            self._made_for[change] = case
            if (new := self.attempts.state((*state.parts, change), spares_backend, case)) is None:
                return FixResult(False)
            # What ends a fault by compiling nothing is only a way on, for when all else fails.
            is_empty = new.seen.compiles_nothing and not new.seen.faults
            gained, went_on = new.is_better_than(state) and not is_empty, _goes_on(new.seen, case.finding)
            # One part in doubt would leave the whole patch unverified.
            if (gained or went_on) and (flaw := self.attempts.flaw_of(new)):
                self.attempts.rejected[change.summary] = flaw
                return FixResult(False)
            if gained:
                better[change] = new
            else:
                onward.extend([new] if went_on else [])
                self._gainless.add(change)
                self.attempts.rejected[change.summary] = why_no_better(state.ranked, new.ranked)
            return FixResult(gained, new.seen.findings)

        found = candidate.search(works)
        return None if found is None else better.get(found)

    def _is_worth_trying(self, state: Variant, change: Change, quick: bool) -> bool:
        stops = (it for it in state.seen.findings if it.kind in (*FAULTS, "graph_break"))
        among = (change.summary, change.edits, quick, frozenset(finding.identity for finding in stops))
        is_known = self.attempts.knows((*state.parts, change), quick) or state.change.includes(change)
        if is_known or among in self._tried_among or self._tries[change.summary] >= MAX_TRIES:
            return False
        self._tried_among.add(among)
        # Quick tries leave one for the real backend.
        if not quick or self._tries[change.summary] < MAX_TRIES - 1:
            self._tries[change.summary] += 1
        return True

    def _fewest(self, best: Variant, start: Variant) -> Variant:
        """Without every part that it can do without."""
        if best is start or len(best.parts) < 2:
            return best
        kept = [best]
        doubtful = [part for part in best.parts if self._may_be_needless(part, best)]

        def suffice(some: Sequence[Change]) -> bool:
            parts = [part for part in best.parts if part in some or part not in doubtful]
            state = self.attempts.state(parts, best.seen.without_backend) if parts else None
            if state is not None and not best.is_better_than(state):
                kept.append(state)
            return state is kept[-1]

        self._trials.options.tell("Dropping what is not needed")
        least(doubtful, suffice)
        self._keep(kept[-1])
        return kept[-1]

    def _may_be_needless(self, part: Change, best: Variant) -> bool:
        """One that gained something can give way only to a later part. An edit of another line ends no break.

        One that only led past its break has gained something too, once no break is left.
        """
        cured, later = self._made_for[part].finding, best.parts[best.parts.index(part) + 1 :]
        is_placed_break = cured.kind == "graph_break" and cured.source is not None
        if part in self._gainless and (best.has_breaks or not is_placed_break):
            return True
        if later and not is_placed_break:
            return True
        return any(_may_end(other, self._made_for[other], cured) for other in later)

    def _keep(self, state: Variant | None) -> None:
        in_library = bool(state and state.change.in_library)
        rival = self._found.get(False) if in_library else None
        if state is None or not state.is_better_than(rival or self._start):
            return
        known = self._found.get(in_library)
        if known and known.seen.without_backend == state.seen.without_backend and known.is_better_than(state):
            return
        if not self._verdict(state := self.attempts.examined(state)).objection:
            self._found[in_library] = state
            left = sum(not finding.expected for finding in state.seen.findings)
            self._trials.options.tell(f"So far: {state.seen.totals}; {counted(left, 'finding')} left")

    def _cases_in(self, state: Variant) -> Iterator[Case]:
        """Faults first, since the calls end at one, and then breaks, whose cure ends the recompiles that they cause."""
        run = state.seen.run or self.attempts.cases[0].run
        known = [finding for finding in run.findings if finding.kind in _ORDER and not finding.expected]
        known.sort(key=lambda finding: (finding.because is not None, _ORDER.index(finding.kind)))
        # A cure can lay bare a line in a file of a library that the recording never reached.
        for source in (finding.source for finding in known if finding.source and finding.source.package):
            if source.file not in self._trials.texts:
                self._trials.texts[source.file] = "".join(linecache.getlines(source.file))
        for finding in state.seen.faults[:1] or known:
            name = function_with(run, finding)
            # A patch may compile a function that the program did not.
            narrowed = (self._made_for[part] for part in state.parts if part.loss is Loss.ALL_BUT_THE_MODEL)
            stand_in = next((case.original or case for case in narrowed if name), None)
            if original := next((case for case in self.attempts.cases if case.calls[0].function == name), stand_in):
                calls = tuple(call for call in run.calls if call.function == name)
                is_narrowed = original is stand_in
                yield Case(run, finding, calls, self._trials.texts, original.survey, original, False, is_narrowed)


def _cases(trials: Trials, findings: Mapping[str, Finding]) -> list[Case]:
    run, cases = trials.start(list(findings)), []
    for name, recorded in findings.items():
        alike = [found for found in run.findings if run is not trials.run and recorded.identity.is_like(found.identity)]
        finding = max(alike, key=lambda found: found.identity == recorded.identity, default=recorded)
        calls = tuple(call for call in run.calls if call.function == name)
        cases.append(Case(run, finding, calls, trials.texts, trials.survey(name)))
        cover_sites(trials, run, name)
    return cases


def function_with(run: Run, finding: Finding) -> str | None:
    """The compiled function whose call has a finding."""
    for call in sorted(run.calls, key=lambda call: call.number != finding.call):
        if call.number == finding.call or any(compile.id == finding.compile for compile in run.compiles_of(call)):
            return call.function
    return None


def _shows_more(real: Evidence, sketch: Evidence) -> bool:
    known = {finding.identity for finding in sketch.findings}
    return real.compiled_at != sketch.compiled_at or any(it.identity not in known for it in real.findings)


def _is_likely_last(state: Variant, case: Case) -> bool:
    """A recompile hides no other finding, and the last patch needs the backend anyway. Only Inductor is too slow."""
    is_alone = sum(not finding.expected for finding in state.seen.findings) == 1
    return is_alone and _is_about_sizes(case.finding) and case.survey.options.get("backend") != "inductor"


def _is_about_sizes(finding: Finding) -> bool:
    return finding.kind not in (*FAULTS, "graph_break")


def _may_end(change: Change, made_for: Case, other_break: Finding) -> bool:
    if change.loss.is_workaround or ((change.setup or change.needs_rerun) and not _is_about_sizes(made_for.finding)):
        return True
    places = [source for source in (other_break.source, *other_break.callers) if source]
    rewrites = (edit for edit in change.edits if edit.kind not in ("above", "below", "after"))
    return any(it.file == edit.file and edit.start[0] <= it.line <= edit.end[0] for edit in rewrites for it in places)


def _is_workaround(state: Variant) -> bool:
    return state.narrowings > 0 or all(part.loss.is_workaround for part in state.parts)


def _is_outdone(candidate: Candidate, found: Change) -> bool:
    """Whether a change that is verified makes it pointless to try another."""
    gives_up_more = candidate.loss >= Loss.ALL_SIZES and found.loss is Loss.SOME_SIZES
    gives_up_more |= candidate.loss is Loss.WASTED_WORK and found.loss is Loss.NOTHING
    does_more = candidate.change is not None and candidate.change.includes(found)
    return gives_up_more or does_more or (candidate.in_library and found.loss <= candidate.loss)


def _goes_on(new: Evidence, finding: Finding) -> bool:
    """Whether the finding is gone, though what it hid is no better."""
    if finding.kind in FAULTS:
        return all((fault.call or 0) >= (finding.call or 0) and fault.source != finding.source for fault in new.faults)
    remains = any(finding.identity.is_like(it.identity) and it.subject == finding.subject for it in new.findings)
    return finding.kind == "graph_break" and not remains and not new.faults
