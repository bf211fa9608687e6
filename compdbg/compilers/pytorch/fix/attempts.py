"""Tries sets of changes, each once, and keeps count of what came of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from compdbg.compilers.pytorch.fix.case import Case
from compdbg.compilers.pytorch.fix.change import Change, Loss
from compdbg.compilers.pytorch.fix.diffs import rewritten
from compdbg.compilers.pytorch.fix.edits import patched
from compdbg.compilers.pytorch.judge.evidence import Evidence
from compdbg.compilers.pytorch.judge.gains import is_better, with_calls_credited
from compdbg.compilers.pytorch.judge.patch import Patch
from compdbg.compilers.pytorch.judge.trials.trials import Trials
from compdbg.compilers.pytorch.judge.verdict import verdict


@dataclass(frozen=True)
class Variant:
    """The program with some changes."""

    parts: tuple[Change, ...]
    patch: Patch
    seen: Evidence

    @property
    def change(self) -> Change:
        return sum(self.parts, Change())

    @property
    def has_breaks(self) -> bool:
        return bool(self.seen.totals and self.seen.totals.graph_breaks)

    @property
    def narrowings(self) -> int:
        return sum(part.loss is Loss.ALL_BUT_THE_MODEL for part in self.parts)

    @property
    def ranked(self) -> Evidence:
        """A first call that is left to eager mode on purpose is no loss to a program that makes many."""
        return with_calls_credited(self.seen, sum(part.loss is Loss.ONE_CALL for part in self.parts))

    def is_better_than(self, other: "Variant") -> bool:
        is_folded = any(part.folds for part in {*self.parts} ^ {*other.parts})
        return is_better(self.ranked, other.ranked, self.narrowings - other.narrowings, is_folded)


class Attempts:
    def __init__(self, trials: Trials) -> None:
        self.cases: Sequence[Case] = ()
        """One for each function that is to be cured, as the user ran it."""
        self.count = 0
        """Of the patches that were tried."""
        self.rejected: dict[str, str] = {}
        """The reason for each summary."""
        self.left_for_rerun: dict[str, Loss] = {}
        self.troubles = 0
        """How many trials fell short, as when the worker could not run them, or not compare their results."""
        self._trials = trials
        self._tried: dict[tuple[frozenset[Change], bool], Variant | None] = {}

    def knows(self, parts: Sequence[Change], quick: bool) -> bool:
        return (frozenset(parts), quick) in self._tried

    def state(self, parts: Sequence[Change], quick: bool, case: Case | None = None) -> Variant | None:
        """None if the parts cannot be tried together, or their trial is of no use."""
        if (key := (frozenset(parts), quick)) not in self._tried:
            state = self._tried[key] = self._trial(tuple(parts), quick, case or self.cases[0])
            self.troubles += bool(state and (state.seen.trouble or state.seen.distrust or state.seen.uncompared))
            if state and (state.seen.trouble or state.seen.counterexample or state.seen.totals is None):
                self.rejected[parts[-1].summary] = _objection(state.seen) or state.seen.distrust or ""
                self._tried[key] = None
        return self._tried[key]

    def _trial(self, parts: tuple[Change, ...], quick: bool, case: Case) -> Variant | None:
        trials, last, change = self._trials, parts[-1], sum(parts, Change())
        if last.needs_rerun and trials.tried != "rerun":
            self.left_for_rerun[last.summary] = last.loss
            return None
        patch = patched(case.texts, change.edits) if change.whole else ()
        if not patch or rewritten(patch) is None:
            return None
        self.count += 1
        trials.options.tell(f"Trying: {last.summary}")
        for sizes in last.forbids:
            # The program's later calls were never made, but it has declared which sizes they may have.
            if not trials.rejects(case.calls[0].function, dict(sizes)):
                lost = f"the program declares that `{sizes[0][0]}` may be {sizes[0][1]}, which would become an error"
                return Variant(parts, patch, Evidence(lost))
        seen = trials.trial(patch, quick)
        is_cached = trials.tried == "replay" and any(case.leaves_code_cached for case in self.cases)
        if is_cached and not (seen.faults or seen.trouble or seen.counterexample):
            warm = trials.trial(patch, cold=False)
            if warm.trouble or warm.faults:
                seen = Evidence("with what the unpatched program has left in torch's disk cache, the finding remains")
        return Variant(parts, patch, seen)

    def examined(self, state: Variant) -> Variant:
        return replace(state, seen=self._trials.with_other_inputs(state.patch, state.seen))

    def flaw_of(self, state: Variant) -> str | None:
        """What other inputs have against it."""
        seen = self.examined(state).seen
        assert seen.others is not None
        return _objection(seen) or seen.others.doubt


def _objection(seen: Evidence) -> str | None:
    """What speaks against a patch, whatever it is meant to cure."""
    return verdict(Evidence(), seen).objection
