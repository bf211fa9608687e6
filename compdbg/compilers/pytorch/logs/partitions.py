"""Reads what `TORCH_LOGS=cudagraphs` says of the cuts in a compile's CUDA graphs."""

import re
from collections.abc import Iterator

from compdbg.compilers.pytorch.facts.blame.partitions import causes_among
from compdbg.compilers.pytorch.logs import frames
from compdbg.compilers.pytorch.logs.draft import Draft
from compdbg.model import CudaGraphGap

_GRAPH = re.compile(r"Created \d{1,9} graph partitions: (\d{1,9}) cudagraphable")
_OPERATION = re.compile(r"\bop\d{1,9}\w{0,200}: reason=(.{1,200}?), ir=\w+(?:, fx=([\w.]{1,200})\()?")


def take_partitions(draft: Draft, text: str) -> None:
    """A compile's second graph is its backward one."""
    _, *graphs = _GRAPH.split(text)
    if graphs:
        draft.extras["cudagraph_parts"] = int(graphs[0])
        parts = ((part, at > 0) for at, graph in enumerate(graphs[1::2]) for part in re.split(r"Partition \d+:", graph))
        gaps = (gap for part in parts for gap in causes_among(_gaps_in(*part)))
        draft.extras["cudagraph_gaps"] = tuple(dict.fromkeys(gaps))


def _gaps_in(text: str, backward: bool) -> Iterator[CudaGraphGap]:
    _, *found = _OPERATION.split(text)
    for reason, op, stack in zip(found[::3], found[1::3], found[2::3], strict=True):
        yield CudaGraphGap(reason, frames.quoted_in(stack), op, backward)
