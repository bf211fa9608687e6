"""What the processes of a test session found, and what that may change in a baseline.

A part that ran can always add to its entry. It takes from that only if all that it depends on has run too.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cached_property

from compdbg.formats.baselines import Entries


@dataclass
class Measurement:
    """The findings of one run of a test, a fixture or the imports."""

    name: str
    found: dict[str, int]
    ended_well: bool
    scope: str | None = None
    """The class, file or folder whose tests it serves; None for a test."""
    follows_tests: bool = False
    """Its parameter comes from the tests, so one that is skipped leaves an instance out."""


@dataclass
class Tally:
    """Under xdist, each worker sends its own to the controller."""

    measurements: list[Measurement] = field(default_factory=list)
    compiled: list[str] = field(default_factory=list)
    """The parts that compiled something."""
    complaints: list[str] = field(default_factory=list)
    """What is worse outside the tests. A test that is worse fails by itself."""
    listed: list[str] = field(default_factory=list)
    """The classes and tests in the files that were collected, whether they were selected or not."""
    selected: list[str] = field(default_factory=list)
    passed: list[str] = field(default_factory=list)
    """Like the next two, it has files and classes, by how they were collected, and tests."""
    skipped: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)
    uncollected: list[str] = field(default_factory=list)
    """The files and classes among the failed."""

    def add(self, other: "Tally") -> None:
        for part in fields(self):
            getattr(self, part.name).extend(getattr(other, part.name))


class Coverage:
    """How much of the suite a finished session has run."""

    def __init__(self, tally: Tally, covers_folder: Callable[[str], bool]) -> None:
        """`covers_folder` says whether pytest was asked for all the test files in one."""
        self._tally, self._covers_folder = tally, covers_folder
        self._done = {*tally.passed, *tally.skipped} - {*tally.failed}

    @cached_property
    def never_ran(self) -> set[str]:
        """The selected tests that the session did not come to."""
        return set(self._tally.selected) - self._done - set(self._tally.failed)

    def is_whole(self, scope: str, counts_skipped: bool = True) -> bool:
        collected = scope in self._done or self._covers_folder(scope)
        return collected and scope not in self._lacking and (counts_skipped or scope not in self._skipping)

    def entries(self, known: Entries, unknown: frozenset[str]) -> Entries:
        """The entries that the session has measured. The `unknown` ones have no earlier counts to fall back on."""
        found: dict[str, Counter[str]] = {}
        partial = set()
        for part in self._tally.measurements:
            if part.ended_well:
                found[part.name] = found.get(part.name, Counter()) | Counter(part.found)
            if not (part.ended_well and (part.scope is None or self.is_whole(part.scope, not part.follows_tests))):
                partial.add(part.name)
        return {
            name: dict(counts | Counter(known.get(name, {})) if name in partial else counts)
            for name, counts in found.items()
            if not (name in partial and name in unknown)
        }

    @cached_property
    def _lacking(self) -> set[str]:
        return _scopes_around({*self._tally.listed, *self._tally.failed} - self._done)

    @cached_property
    def _skipping(self) -> set[str]:
        return _scopes_around(set(self._tally.skipped))


def _scopes_around(names: set[str]) -> set[str]:
    around = {name[:end] for name in names for end, character in enumerate(name) if character in "/:"}
    return {".", *names, *around} if names else set()
