"""Lets a build fail on findings, and keep its bundles apart."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

from compdbg.model import Finding


def matching(findings: Iterable[Finding], kinds: Collection[str]) -> list[Finding]:
    """Reaching the recompile limit counts as a recompile too."""
    wanted = {*kinds, *(["recompile_limit"] if "recompile" in kinds else [])}
    return [finding for finding in findings if finding.kind in wanted]


def for_this_rank(name: str) -> str:
    """`train.rank3.compdbg` for `train.compdbg`, in one of several processes that torchrun started."""
    rank, size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    if not (rank.isdigit() and size.isdigit() and int(size) > 1):
        return name
    path = Path(name)
    return str(path.with_name(f"{path.stem}.rank{rank}{path.suffix}"))
