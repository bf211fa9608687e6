"""Findings for ranks of one job that did not compile the same things."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby, zip_longest
from typing import NamedTuple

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


def _graphs(compile: Compile) -> Iterator[Fact]:
    """Devices are left out, since each rank has its own."""
    for node in compile.graph.all_nodes():
        shapes = [str(value) for value in node.values if value.shape is not None]
        if node.op:
            yield Fact(f"has `{node.op}`" + (f" of {', '.join(shapes)}" if shapes else ""), compile, node.source)


def _caches(compile: Compile) -> Iterator[Fact]:
    if compile.cache:
        yield Fact(f"has a cache {compile.cache} for `{compile.function}`", compile)


_ASPECTS: tuple[tuple[str, Callable[[Compile], Iterator[Fact]], str], ...] = (
    ("compiles", _compiles, "While one rank compiles, the others wait for it in a collective, and may time out."),
    ("collectives", _collectives, "Ranks that run collectives in different orders hang, or exchange the wrong data."),
    ("graphs", _graphs, "That is expected where ranks hold different shards or stages; elsewhere their inputs differ."),
    ("cache results", _caches, "A rank that misses the cache compiles for longer, while the others wait."),
)


def history(compiles: Sequence[Compile]) -> tuple[tuple[str, ...], ...]:
    """Equal for two ranks that agree in everything that is compared."""
    return tuple(tuple(fact.text for each in compiles for fact in facts(each)) for _, facts, _ in _ASPECTS)


def diverging_ranks(run: Run) -> Iterator[Finding]:
    """For each aspect, the first point at which the ranks differ."""
    ranks: dict[int, list[Compile]] = {}
    for compile in run.compiles:
        if compile.rank is not None:
            ranks.setdefault(compile.rank, []).append(compile)
    shifted = False
    for subject, facts, consequence in _ASPECTS if len(ranks) > 1 else ():
        # Once the compiles differ, so do the graphs and the cache results, for no reason of their own.
        if shifted and facts is not _collectives:
            continue
        histories = [[fact for each in compiles for fact in facts(each)] for compiles in ranks.values()]
        for position, step in enumerate(zip_longest(*histories)):
            if len({fact.text if fact else None for fact in step}) > 1:
                shifted = shifted or facts is _compiles
                yield _finding(subject, position, dict(zip(ranks, step, strict=True)), consequence)
                break


def _finding(subject: str, position: int, step: Mapping[int, Fact | None], consequence: str) -> Finding:
    groups: dict[str, list[int]] = {}
    for rank, fact in step.items():
        groups.setdefault(fact.text if fact else "has no more", []).append(rank)
    ordered = sorted(groups.items(), key=lambda group: len(group[1]))
    odd = next(fact for _, ranks in ordered if (fact := step[ranks[0]]))
    lines = [f"{'each of ' * (len(ranks) > 1)}{name_ranks(ranks)} {text}" for text, ranks in ordered]
    when = f"At compile number {position + 1}" if subject == "compiles" else f"In compile {odd.compile.id}"
    return Finding(
        kind="divergence",
        message="\n".join(lines).replace("`", ""),
        title=heading("ranks diverge", None, f"their {subject} differ", odd.compile.function),
        explanation=sentences(f"{when}, {'; '.join(lines[:6])}{'; and so on' * (len(lines) > 6)}.", consequence),
        function=odd.compile.function or None,
        compile=odd.compile.id,
        source=odd.source or odd.compile.source,
        compiles=tuple(fact.compile.id for fact in step.values() if fact),
        subject=subject,
    )


def name_ranks(ranks: Sequence[int]) -> str:
    """Such as `ranks 0-5 and 7`."""
    runs = [[rank for _, rank in run] for _, run in groupby(enumerate(sorted(ranks)), lambda pair: pair[1] - pair[0])]
    spans = [text for run in runs for text in ([f"{run[0]}-{run[-1]}"] if len(run) > 2 else map(str, run))]
    return f"rank{'s' * (len(ranks) > 1)} {listed(spans, quoted=False)}"
