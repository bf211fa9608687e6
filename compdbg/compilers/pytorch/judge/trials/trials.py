"""What is asked of every way to try a patch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from compdbg.compilers.pytorch.judge.evidence import Evidence, OtherInputs
from compdbg.compilers.pytorch.judge.patch import Patch, texts_of
from compdbg.compilers.pytorch.judge.printed import Said
from compdbg.compilers.pytorch.judge.reach import only_sets_options
from compdbg.compilers.pytorch.judge.sites import CallSites
from compdbg.compilers.pytorch.judge.trials.eager_run import EagerRun
from compdbg.compilers.pytorch.runner import pool
from compdbg.model import Run
from compdbg.model.kinds import Tried
from compdbg.model.options import ReplayOptions

ROUNDS = ("explore", "contrast", "settle")
"""Those of `inputs/search.py`. Only the second runs with the patch."""
WITH_CARE = "explore in range"
"""It takes the place of the first round once any has died. Some ops, such as `ctc_loss`, use memory at any index they
get, and a process may outlive that on one side and not on the other."""


class SearchCancelledError(Exception):
    pass


class UntriableError(Exception):
    """No patch can be judged on this program. Its text says why, in whole sentences."""


class OwnMistakeError(UntriableError):
    """The program fails in eager mode too, however it is run."""


class Placed(NamedTuple):
    """A call, the recorded one whose arguments it has, and the expressions that it comes from."""

    number: int
    kept: int
    sites: CallSites


class Played(NamedTuple):
    """What one round of the search for an input gives. Only workers unpickle what it hands on."""

    found: OtherInputs | None
    handed_on: bytes | None
    calls: tuple[str, ...]
    """The words for the recorded calls that it started from."""
    said: Said | None = None
    """By a whole program that ran for it."""
    untried: str | None = None
    """What that program left untried of the patch."""


class Trials(ABC):
    tried: Tried
    extent: str
    """What a trial runs, for the user."""
    distrust: str | None = None

    def __init__(self, run: Run, texts: Mapping[str, str], options: ReplayOptions) -> None:
        self.run, self.texts, self.options = run, dict(texts), options
        self._others: dict[tuple[str, ...], OtherInputs] = {}

    def admit(self, patch: Patch, data: Sequence[str]) -> None:
        """Gets ready for an edit that compdbg did not write. `data` are the files that it changes besides Python's."""
        raise UntriableError("this kind of trial cannot run an edit of yours")

    def has_read(self, file: str) -> bool:
        """Whether any run so far may have used a file."""
        return True

    def start(self, functions: Sequence[str]) -> Run:
        """Gets ready to try these functions. Gives the run whose calls trials go by."""
        return self.run

    @abstractmethod
    def survey(self, function: str) -> EagerRun:
        """Looks at a function's calls in eager mode."""

    def cover(self, function: str, placed: Callable[[], Sequence[Placed]]) -> None:  # noqa: B027 (a rerun does so anyway)
        """Has trials run every expression from which a function is called. `placed` finds those."""

    @abstractmethod
    def control(self, check: bool) -> Evidence:
        """The calls without a patch."""

    @abstractmethod
    def trial(self, patch: Patch, quick: bool = False, cold: bool = True) -> Evidence:
        """The calls with a patch, with their results held against those of the unpatched program in eager mode.

        A `quick` one may leave the backend out, and one that is not `cold` finds the unpatched code in the disk cache.
        """

    def rejects(self, function: str, sizes: Mapping[str, int]) -> bool:
        """Whether eager mode is known to fail at these sizes."""
        return False

    def with_other_inputs(self, patch: Patch, evidence: Evidence) -> Evidence:
        # A setting that is added in another file changes nothing in eager mode, so the search need not be repeated.
        edited = [file for file in patch if not only_sets_options((file,))] or patch
        if (key := texts_of(tuple(edited))) not in self._others:
            self.options.tell("Looking for an input on which it changes the results")
            self._others[key] = evidence.others or self._other_inputs(patch)
        return replace(evidence, others=self._others[key])

    def _other_inputs(self, patch: Patch) -> OtherInputs:
        return self._search(patch, ROUNDS)

    def _search(self, patch: Patch, rounds: Sequence[str]) -> OtherInputs:
        played: Played | None = None
        for name in rounds:
            result = self._play(name, patch, played)
            if result.ending == "crash" and WITH_CARE not in rounds:
                return self._search(patch, (WITH_CARE, *ROUNDS[1:]))
            if result.ending != "done":
                side = "with it" if name == "contrast" else "without it"
                why = f"it could not be tried on other inputs, {side}: {result.message.rstrip('.')}"
                return OtherInputs(doubt=why)
            played = result.value
            if played.handed_on is None:
                break
        assert played is not None
        assert played.found is not None
        return played.found

    def _play(self, name: str, patch: Patch, earlier: Played | None) -> pool.Result:
        """Has a worker play one round of the search for an input."""
        return pool.Result(ending="failed", message="this kind of trial has no way to make them")

    def unless_cancelled(self, result: pool.Result | None = None) -> None:
        if self.options.is_cancelled or (result and result.ending == "cancelled"):
            raise SearchCancelledError


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:].rstrip('.')}."
