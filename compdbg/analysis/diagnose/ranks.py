"""Findings for ranks of one job that did not compile the same things."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby, zip_longest
from typing import NamedTuple

from compdbg.analysis.diagnose.healthy import why_healthy
from compdbg.analysis.diagnose.misses import misses_by_cause
from compdbg.analysis.diagnose.wording import heading, sentences
from compdbg.model import Compile, Finding, Run, Source
from compdbg.model.text import listed


class Fact(NamedTuple):
    """One step in the history of a rank. Two are the same if their texts are."""

    text: str
    compile: Compile
    source: Source | None = None


def _compiles(compile: Compile) -> Iterator[Fact]:
    verb = {"error": "fails to compile", "unfinished": "does not finish compiling"}.get(compile.outcome)
    where = f" ({compile.source})" if compile.source else ""
    again = " again" if compile.rivals else ""
    yield Fact(f"{verb or ('skips' if compile.skipped else 'compiles')} `{compile.function}`{where}{again}", compile)


def _collectives(compile: Compile) -> Iterator[Fact]:
    return (Fact(f"runs `{name}`", compile) for name in compile.collectives)


def _graphs(compile: Compile, all_sizes: bool = False) -> Iterator[Fact]:
    """Devices are left out, since each rank has its own. So are sizes, unless a collective sends them."""
    for node in compile.graph.all_nodes():
        tensors = [value for value in node.values if value.shape is not None]
        sized = all_sizes or _COLLECTIVES in node.op
        forms = ", ".join(str(value) if sized else f"{value.dtype}".removeprefix("torch.") for value in tensors)
        # A size that is symbolic on one rank alone has nodes of its own there.
        if node.op and (tensors or not node.values):
            yield Fact(f"has `{node.op}`" + (f" of {forms}" if forms else ""), compile, node.source)


def _caches(compile: Compile) -> Iterator[Fact]:
    if compile.cache:
        yield Fact(f"has a cache {compile.cache} for `{compile.function}`", compile)


class _Aspect(NamedTuple):
    subject: str
    facts: Callable[[Compile], Iterator[Fact]]
    consequence: str
    is_harmless: bool = False


_COLLECTIVES = "c10d"
"""The namespaces of torch's collective ops have this in their names."""
_COMPILES = _Aspect(
    "compiles", _compiles, "While one rank compiles, the others wait for it in a collective, and may time out."
)
_ORDER = _Aspect(
    "collectives", _collectives, "Ranks that run collectives in different orders hang, or exchange the wrong data."
)
_GRAPHS = _Aspect("graphs", _graphs, "That is right only where ranks hold different shards or stages of the model.")
_SIZES = _GRAPHS._replace(facts=functools.partial(_graphs, all_sizes=True))
_CACHES = _Aspect(
    "cache results", _caches, "A rank that misses the cache compiles for longer, while the others wait.", True
)
_TIMING = _COMPILES._replace(
    consequence="They differ only in recompiles that each makes once, as when their batches have other lengths.",
    is_harmless=True,
)


def history(compiles: Sequence[Compile]) -> tuple[tuple[str, ...], ...]:
    """Equal for two ranks that agree in everything that can be compared."""
    aspects = (_COMPILES, _ORDER, _SIZES, _CACHES)
    return tuple(tuple(fact.text for each in compiles for fact in aspect.facts(each)) for aspect in aspects)


def diverging_ranks(run: Run) -> Iterator[Finding]:
    """For each aspect, the first point at which the ranks differ.

    Each rank has data of its own, so in a healthy job their sizes differ, and so does the call in which a size turns
    symbolic. Those recompiles are left out of the comparison.
    """
    ranks: dict[int, list[Compile]] = {}
    for compile in run.compiles:
        if compile.rank is not None:
            ranks.setdefault(compile.rank, []).append(compile)
    if len(ranks) < 2:
        return
    causes = misses_by_cause(run)
    healthy = {
        miss.compile.id for misses, why in zip(causes, why_healthy(causes), strict=True) if why for miss in misses
    }
    others = {rank: [each for each in compiles if each.id not in healthy] for rank, compiles in ranks.items()}
    compiles, order = _first_difference(_COMPILES, others), _first_difference(_ORDER, others)
    yield from filter(None, (compiles, order))
    # Once the compiles differ, so do the graphs and the cache results, for no reason of their own.
    if compiles is None:
        graphs = _first_difference(_SIZES if order else _GRAPHS, others)
        yield from filter(None, (graphs, _first_difference(_CACHES, others), _first_difference(_TIMING, ranks)))


def _first_difference(aspect: _Aspect, ranks: Mapping[int, Sequence[Compile]]) -> Finding | None:
    histories = [[fact for each in compiles for fact in aspect.facts(each)] for compiles in ranks.values()]
    for step in zip_longest(*histories):
        if len({fact.text if fact else None for fact in step}) > 1:
            return _finding(aspect, dict(zip(ranks, step, strict=True)))
    return None


def _finding(aspect: _Aspect, step: Mapping[int, Fact | None]) -> Finding:
    groups: dict[str, list[int]] = {}
    for rank, fact in step.items():
        groups.setdefault(fact.text if fact else "has no more", []).append(rank)
    ordered = sorted(groups.items(), key=lambda group: len(group[1]))
    odd = next(fact for _, ranks in ordered if (fact := step[ranks[0]]))
    lines = [f"{'each of ' * (len(ranks) > 1)}{name_ranks(ranks)} {text}" for text, ranks in ordered]
    difference = f"At compile {odd.compile.id}, {'; '.join(lines[:6])}{'; and so on' * (len(lines) > 6)}."
    kind = "ranks are out of step" if aspect.is_harmless else "ranks diverge"
    return Finding(
        kind="divergence",
        message="\n".join(lines).replace("`", ""),
        title=heading(kind, None, f"their {aspect.subject} differ", odd.compile.function),
        explanation=sentences(difference, aspect.consequence),
        function=odd.compile.function or None,
        compile=odd.compile.id,
        source=odd.source or odd.compile.source,
        compiles=tuple(fact.compile.id for fact in step.values() if fact),
        expected=aspect.is_harmless,
        subject=aspect.subject,
    )


def name_ranks(ranks: Sequence[int]) -> str:
    """Such as `ranks 0-5 and 7`."""
    runs = [[rank for _, rank in run] for _, run in groupby(enumerate(sorted(ranks)), lambda pair: pair[1] - pair[0])]
    spans = [text for run in runs for text in ([f"{run[0]}-{run[-1]}"] if len(run) > 2 else map(str, run))]
    return f"rank{'s' * (len(ranks) > 1)} {listed(spans, quoted=False)}"
