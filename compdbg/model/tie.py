"""Two sizes of a call that move together."""

from dataclasses import dataclass

from compdbg.model.kinds import TieEvidence


@dataclass(frozen=True)
class Tie:
    """`size` is `scale` times `leader`, plus `offset` and the size `plus`."""

    function: str
    size: str
    leader: str
    because: TieEvidence
    scale: int = 1
    offset: int = 0
    plus: str | None = None

    def __str__(self) -> str:
        scaled = self.leader if self.scale == 1 else f"{self.scale} * {self.leader}"
        return f"{self.size} = " + " + ".join(str(each) for each in (scaled, self.plus, self.offset) if each)
