"""The compiles and their stages in the JSON that Perfetto and Chrome's tracing read."""

import json
from collections import defaultdict
from typing import Any

from compdbg.model import Run


def timeline(run: Run) -> str:
    """Each process's compiles lie end to end, since a recording has their lengths and not the time between them."""
    events: list[dict[str, Any]] = []
    ends: dict[int, int] = defaultdict(int)

    def add(name: str, rank: int, start: int, length: int, **facts: object) -> None:
        events.append(
            {
                "name": name,
                "cat": "compile",
                "ph": "X",
                "pid": rank,
                "tid": 0,
                "ts": start,
                "dur": length,
                "args": facts,
            }
        )

    for compile in run.compiles:
        rank, stages = compile.rank or 0, [(each, round((each.seconds or 0) * 1e6)) for each in compile.stages]
        length = max(round((compile.seconds or 0) * 1e6), sum(micros for _, micros in stages))
        findings = [each.title for each in run.findings if compile.id in (each.compile, *each.compiles)]
        add(
            f"{compile.function} {compile.id}",
            rank,
            at := ends[rank],
            length,
            call=compile.call,
            cache=compile.cache,
            findings=findings,
        )
        for stage, micros in (each for each in stages if each[1]):
            add(stage.name + (" (backward)" if stage.backward else ""), rank, at, micros)
            at += micros
        ends[rank] += length
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ms"})
