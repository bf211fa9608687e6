"""A change that was tried."""

import html
import textwrap
from dataclasses import dataclass

from compdbg.model.shown import Shown


@dataclass(frozen=True)
class Fix(Shown):
    summary: str
    code: str
    cost: str
    verified: bool
    """This very code ran on the recorded calls, the finding went away, and the results match eager mode's."""
    patch: str | None = None
    """A unified diff of the user's script or cell."""

    def __str__(self) -> str:
        lines = [
            f"{'verified' if self.verified else 'unverified'} fix: {self.summary}",
            textwrap.indent(self.code, "  "),
        ]
        return "\n".join([*lines, f"  cost: {self.cost}"])


@dataclass(frozen=True)
class Rejected:
    summary: str
    reason: str


@dataclass(frozen=True)
class Advice:
    """What a search for fixes found besides them."""

    message: str = ""
    rejected: tuple[Rejected, ...] = ()


class Fixes(Shown, tuple[Fix, ...]):
    """Those that worked, the least costly first."""

    message: str = ""
    """What they are for, or why there are none."""
    rejected: tuple[Rejected, ...] = ()

    def __str__(self) -> str:
        failed = [f"  {each.summary}: {each.reason}" for each in self.rejected]
        tried = ["\n".join(["tried without success:", *failed])] if failed else []
        return "\n\n".join(filter(None, [self.message, *map(str, self), *tried]))

    def _repr_html_(self) -> str:
        patches = [
            f"<details><summary>The patch of fix {number}</summary><pre>{html.escape(each.patch)}</pre></details>"
            for number, each in enumerate(self, 1)
            if each.patch
        ]
        return super()._repr_html_() + "".join(patches)
