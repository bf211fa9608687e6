"""Says why sizes were symbolic in a compile, and since when."""

from collections.abc import Collection

from compdbg.analysis.diagnose.wording import sentences
from compdbg.model import Compile, Run, Symbol
from compdbg.model.text import listed

_TOLD_AS: dict[str | None, str | None] = {"unbacked": "marked", "listed": None, "rank": "automatic", "inherited": None}
"""The Shapes view tells these reasons apart."""


def symbols_behind(compile: Compile, sizes: Collection[str]) -> list[Symbol]:
    return [s for s in compile.symbols if s.name in sizes or any(source in sizes for source in s.sources)]


def newly_symbolic(run: Run, compile: Compile) -> list[str]:
    """The sizes that were concrete in the last compile of the frame that worked."""
    before = _last_working(run, compile)
    if before is None:
        return []
    known = {source for symbol in before.symbols for source in symbol.sources}
    return [s.sources[0] for s in compile.symbols if s.sources and s.sources[0] not in known and is_size(s.sources[0])]


def is_size(name: str) -> bool:
    """A size or a number, as opposed to a stride or the like, which only follows."""
    return not (".stride(" in name or "._base." in name or name.endswith(".storage_offset()"))


def why_symbolic(run: Run, compile: Compile, sizes: Collection[str]) -> str:
    by_reason: dict[str | None, list[Symbol]] = {}
    for symbol in symbols_behind(compile, sizes):
        by_reason.setdefault(_TOLD_AS.get(symbol.reason, symbol.reason), []).append(symbol)

    def named(reason: str | None) -> list[str]:
        return sorted(
            next(n for n in (*symbol.sources, symbol.name) if n in sizes) for symbol in by_reason.get(reason, ())
        )

    return sentences(
        f"dynamic=True left {listed(named('dynamic'))} symbolic." if named("dynamic") else None,
        f"{listed(named('marked'))} {_are(named('marked'))} marked as dynamic." if named("marked") else None,
        f"{listed(named(None))} {_are(named(None))} symbolic." if named(None) else None,
        _turned(run, compile, named("automatic")),
        f"{listed(named('profile'))} {_are(named('profile'))} symbolic from the first call, since Dynamo's profile on "
        "disk has that from an earlier start of the program."
        if named("profile")
        else None,
        _from_data(by_reason.get("data", [])),
    )


def _are(names: list[str]) -> str:
    return "is" if len(names) == 1 else "are"


def _from_data(symbols: list[Symbol]) -> str | None:
    if not symbols:
        return None
    lines = listed(dict.fromkeys(symbol.source for symbol in symbols if symbol.source), quoted=False)
    verb = "depends" if len(symbols) == 1 else "depend"
    where = f", read at {lines}" if lines else ""
    return f"{listed(each.name for each in symbols)} {verb} on the values in a tensor{where}."


def _turned(run: Run, compile: Compile, sizes: list[str]) -> str | None:
    if not sizes:
        return None
    before = _last_working(run, compile)
    fresh = [name for name in sizes if name in newly_symbolic(run, compile)]
    if before is None or not fresh:
        return f"{listed(sizes)} turned symbolic after changing between calls."
    changes = [
        f"`{name}` changed from {before.example[name]} to {compile.example[name]}"
        for name in fresh
        if name in before.example and name in compile.example and before.example[name] != compile.example[name]
    ]
    rebuilt = any(call.rebuilt for call in run.calls)
    when = f"At call {compile.call}, " if compile.call and not rebuilt else "At this call, "
    what = (
        f"{listed(changes, quoted=False)}, which made {'it' if len(changes) == 1 else 'them'}"
        if changes
        else f"{listed(fresh)} turned"
    )
    return f"{when}{what} symbolic. Compile {before.id}, made before that, worked."


def _last_working(run: Run, compile: Compile) -> Compile | None:
    rivals = (other for other in reversed(run.compiles) if other.id in compile.rivals and other.outcome == "ok")
    return next(rivals, None)
