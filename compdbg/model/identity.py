"""What makes two findings the same one: in a baseline, a diff, a replay, a trial, a reproducer, and across ranks."""

from typing import NamedTuple

from compdbg.model.kinds import FAULTS, Kind


class Identity(NamedTuple):
    """The facts of a finding that hold in every run of its program. None of them is a value, or a sentence of ours.

    Two are equal only if all is known alike, as for the ranks of one job. `is_like` serves two runs of which one may
    know less, and `name` two versions of a program.
    """

    kind: Kind
    subjects: tuple[str, ...] = ()
    """What it is about, the most telling first: the variables whose guards failed, or Dynamo's type of break."""
    stage: str | None = None
    """Like the next three, only a fault has it. A guard that a disk cache brought back has lost its stage and op."""
    op: str | None = None
    exception: str | None = None
    backward: bool = False
    function: str | None = None
    """The bare name, which every source of recordings knows."""
    scope: str | None = None
    """The function with its module, and the classes and functions around it."""
    place: tuple[str, int] | None = None
    """The file and the line."""

    def __str__(self) -> str:
        return (self.exception or self.kind.replace("_", " ")) + (f" in {self.stage}" if self.stage else "")

    @property
    def name(self) -> str:
        """Such as `recompile in models.Encoder.forward: x.size(0)`. It has no line and no path."""
        facts = (*self.subjects[:1], self.exception, self.op, "backward" if self.backward else None)
        about = ", ".join(filter(None, facts))
        return f"{self.kind} in {self.scope or self.function or 'the program'}" + (f": {about}" if about else "")

    def is_like(self, other: "Identity") -> bool:
        """Whether a finding of another run, with the same numbers for its lines, is this one.

        A fact that only one of the two knows is no difference.
        """
        if self.kind != other.kind:
            return False
        if self.kind == "wrong_result":
            # The stage and the op come from a search, which need not end alike twice.
            return True
        if self.kind in FAULTS:
            # The line is no help either, since a disk cache hides it.
            return all(_agree(getattr(self, fact), getattr(other, fact)) for fact in ("stage", "op", "exception"))
        shares_subject = not set(self.subjects).isdisjoint(other.subjects)
        same_subject = shares_subject or not (self.subjects and other.subjects)
        if self.kind in ("recompile", "recompile_limit"):
            return same_subject and _agree(self.function, other.function)
        if self.kind == "graph_break":
            # A line that still breaks has not been cured, whatever Dynamo calls the break by now.
            return self.place == other.place if self.place and other.place else same_subject
        return (self.kind == "specialized" and shares_subject) or (same_subject and self.place == other.place)


def _agree(one: object, other: object) -> bool:
    return one == other or one is None or other is None
