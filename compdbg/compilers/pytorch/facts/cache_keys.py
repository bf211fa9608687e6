"""Reads the parts of the key under which Inductor looks for a graph on disk."""

import hashlib
import re
from collections.abc import Iterable

from compdbg.model import Source
from compdbg.model.compile import GRAPH_PART, CacheBypass

_PART = re.compile(r"\[(\w{6,80})\] ([\w.]{1,80}(?:\[[\w.]{1,100}\])?): ?")
_OF_THE_GRAPH = ("gm", "example_inputs", "inputs_to_check", "fx_kwargs")
_UNSET = frozenset({"False", "None", "", "0", "[]", "{}"})


def key_parts(lines: Iterable[str]) -> dict[str, str]:
    """Only hashes, and none for the hundreds of options that are off. All that describes the graph is one part."""
    parts, graph = {}, hashlib.sha256()
    for line in lines:
        if (found := _PART.match(line)) is None:
            continue
        if found[2].partition("[")[0] in _OF_THE_GRAPH:
            graph.update(found[1].encode())
        elif line[found.end() :] not in _UNSET:
            parts[found[2]] = found[1][:4]
    return parts | {GRAPH_PART: graph.hexdigest()[:8]} if parts else {}


def with_bypass(
    known: tuple[CacheBypass, ...], stage: str, said: str, source: Source | None = None
) -> tuple[CacheBypass, ...]:
    """`said` is torch's reason. A cache that was switched off is not bypassed."""
    reason = re.sub(r"<function (\S+) at \w+>", r"\1", said.partition("\n")[0]).strip().rstrip(".")[:300]
    bypass = CacheBypass(stage, reason, source)
    return known if bypass in known or "is not enabled" in reason else (*known, bypass)
