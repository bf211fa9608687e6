"""What Inductor leaves out of CUDA graphs. It needs no torch, so it serves logs too."""

import re
from collections.abc import Iterable, Iterator

from compdbg.compilers.pytorch.facts.listings import read_listing
from compdbg.model import CudaGraphGap


def causes_among(gaps: Iterable[CudaGraphGap]) -> Iterator[CudaGraphGap]:
    """Of the operations between two CUDA graphs, the first for each reason.

    One line, which may compute on the CPU and then copy, has only one.
    """
    seen: set[object] = set()
    for gap in gaps:
        if gap.reason not in seen and not (gap.source and gap.source in seen):
            yield gap
        seen |= {gap.reason, gap.source or gap.reason}


def outside_partitions(code: str) -> list[str]:
    """What generated code runs between its CUDA graphs, which are functions above its `call`."""
    above, _, call = code.partition("    def call(")
    start, body = above.count("\n"), call.partition("\nrunner = ")[0]
    kernels = (each for each in read_listing(code).kernels if each.lines and each.lines[-1][0] > start)
    return [each.name for each in kernels] + re.findall(r"\.(copy_|item)\(", body) if call else []
