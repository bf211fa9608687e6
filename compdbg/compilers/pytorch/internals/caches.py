"""What the disk caches of Dynamo, AOTAutograd and Inductor have done, by torch's own counts."""

from collections.abc import Mapping
from types import CodeType
from typing import get_args

import torch
from torch._dynamo import pgo
from torch._dynamo.utils import counters

from compdbg.model.kinds import CacheResult

_COUNTERS = {"aot": ("aot_autograd", "autograd_cache"), "lowering": ("inductor", "fxgraph_cache")}

Counts = Mapping[tuple[str, CacheResult], int]


def cache_counts() -> Counts:
    # `counters` is a defaultdict, so indexing it would add to it.
    return {
        (stage, result): counters.get(group, {}).get(f"{name}_{result}", 0)
        for stage, (group, name) in _COUNTERS.items()
        for result in get_args(CacheResult)
    }


def results_since(before: Counts, code: CodeType) -> dict[str, CacheResult]:
    """By the stage whose cache it is, for the compile of this code that has just ended."""
    results: dict[str, CacheResult] = {}
    if torch.compiler.config.job_id is not None and (states := pgo._CODE_STATE):
        # The key of a frame has a hash of its file, so a profile from before an edit has another.
        own = [key for key in states if (key.name, key.firstlineno) == (code.co_name, code.co_firstlineno)]
        results["trace"] = "hit" if own and all(key in (pgo._INIT_CODE_STATE or ()) for key in own) else "miss"
    for (stage, result), count in cache_counts().items():
        if count > before[stage, result]:
            results.setdefault(stage, result)
    return results
