"""Findings for recompiles, one for each cause, and for the recompile limit."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import get_args

from compdbg.analysis.diagnose import parts
from compdbg.analysis.diagnose.guard_rules import RULES, FailedGuard
from compdbg.analysis.diagnose.rules import words_for
from compdbg.analysis.diagnose.wording import function_title, heading, sentences, with_values
from compdbg.analysis.matching import closest_match, match_guards
from compdbg.model import Compile, Finding, Guard, Run, Visit
from compdbg.model.kinds import GuardKind
from compdbg.model.text import listed
from compdbg.shapes import Scalar, names, variables

_MAX_SIZES = 12
_TELLING_FIRST = get_args(GuardKind)


@dataclass(frozen=True)
class Miss:
    """Why one compile could not reuse the closest of its rivals."""

    compile: Compile
    closest: Compile | None
    failed: tuple[int, ...]
    """The guard that torch rejected, then the others that were seen to fail."""
    words: str | None = None
    """torch's own reason."""
    visit: Visit | None = None

    @property
    def guards(self) -> list[Guard]:
        return [self.closest.guards[index] for index in self.failed] if self.closest else []

    @property
    def alike(self) -> list[Guard]:
        """The first guard that failed, and the others of its sort."""
        return [each for each in self.guards if (each.kind, each.cause) == self.sort]

    @property
    def values(self) -> dict[str, Scalar]:
        return self.compile.values

    @property
    def sort(self) -> tuple[str | None, ...]:
        return (self.guards[0].kind, self.guards[0].cause) if self.failed else ()

    @property
    def cause(self) -> object:
        """Equal for two misses that one change would cure."""
        if not self.failed:
            return self.compile.frame
        guard = self.guards[0]
        subject = variables(guard.expr) if guard.expr is not None else guard.reads or guard.text
        return (self.compile.frame, self.sort, guard.source if guard.cause == "decision" else None, subject)

    def changes(self, guards: Sequence[Guard]) -> set[object]:
        """What failed these guards, in terms that hold in every frame of a call: the call's own variables where a
        frame's are tied to them, and else the old value with the new one."""
        before = self.closest.values if self.closest else {}
        now, found = self.values, set[object](guard.text for guard in guards if guard.expr is None)
        for name in _subjects(guards):
            formula = self.visit.bindings.get(name, name if self.visit.direct else 0) if self.visit else 0
            found.update(variables(formula))
            if name in before and name in now and before[name] != now[name]:
                found.add((before[name], now[name]))
        return found


def recompiles(run: Run) -> Iterator[Finding]:
    groups: dict[object, list[Miss]] = {}
    in_call: dict[object, list[tuple[set[object], object]]] = {}
    for compile in run.compiles:
        gave_up = compile.skipped == "recompile_limit"
        if gave_up or (
            (compile.rivals or compile.reasons or compile.rejections)
            and compile.failure is None
            and not compile.skipped
        ):
            miss = _miss(run, compile)
            # A frame after a graph break may recompile for the same change as one before it, under other names.
            earlier, own = in_call.setdefault(compile.call or compile.id, []), miss.changes(miss.guards[:1])
            cause = next((cause for changes, cause in earlier if changes & own), miss.cause)
            earlier.append((miss.changes(miss.alike), cause))
            groups.setdefault(cause, []).append(miss)
    for misses in groups.values():
        yield _finding(run, misses)


def _miss(run: Run, compile: Compile) -> Miss:
    """The cause is a guard that torch rejected. Only where it named none do the guards' own values speak."""
    values = compile.values
    call = run.call_by_number.get(compile.call or 0)
    visit = next((each for each in call.visits if each.compile == compile.id), None) if call else None
    # Without its compile, a visit gives only what was seen in it, and nothing that follows from other guards.
    seen = replace(visit, compile=None, unsure={}) if visit else None
    rejection = next(iter(compile.rejections), None)
    rivals = [run.compile_by_id[id] for id in ([rejection.compile] if rejection else compile.rivals)]
    match = closest_match(run, [m for rival in rivals if (m := match_guards(rival, values, seen)).failed or rejection])
    if match is None:
        return Miss(compile, rivals[0] if rivals else None, ())
    guards, named = match.compile.guards, rejection.guards if rejection else ()
    if rejection and not named:
        return Miss(compile, match.compile, (), rejection.reason)

    # Some versions check a stride before the size that it follows from.
    strided = {_tensor_of(guards[index]) for index in named if guards[index].cause == "layout"} - {None}

    def rank(index: int) -> tuple[bool, bool, int, bool, int]:
        guard = guards[index]
        first = index in named or (guard.cause == "static" and _tensor_of(guard) in strided)
        return not first, guard.cause == "layout", _TELLING_FIRST.index(guard.kind), guard.cause != "zero_one", index

    return Miss(
        compile,
        match.compile,
        tuple(sorted({*named, *match.failed}, key=rank)),
        rejection.reason if rejection else None,
        visit,
    )


def _tensor_of(guard: Guard) -> str | None:
    parts = names.split(next(iter(variables(guard.expr or 0)), ""))
    return parts[0] if parts else None


def _finding(run: Run, misses: list[Miss]) -> Finding:
    limit = next((miss for miss in misses if miss.compile.skipped), None)
    miss = limit or misses[0]
    compile, guard = miss.compile, next(iter(miss.guards), None)
    alike = miss.alike
    others = [each for each in miss.guards if each not in alike and each.cause != "layout"]
    named = {name: miss.values.get(name) for name in _subjects(alike)}
    sizes = {name: miss.values.get(name) for name in _subjects([*alike, *others])[:_MAX_SIZES]}
    made = [each.compile for each in misses if not each.compile.skipped]
    kind = "recompile limit" if limit else "recompile" if len(made) == 1 else f"{len(made)} recompiles"
    failed = f"guard failed: {', '.join(each.text for each in alike[:4])}" if alike else None
    reason = failed or miss.words or "\n".join(compile.reasons[:3])
    long = guard is not None and guard.expr is not None and len(guard.text) > parts.WIDTH
    words = words_for(FailedGuard(guard, list(named), compile), RULES) if guard else None
    return Finding(
        kind="recompile_limit" if limit else "recompile",
        message=reason or "The recording does not show which guard failed.",
        title=heading(kind, None, _summary(guard, named), function_title(compile)),
        explanation=sentences(
            _limit(run, compile) if limit else None,
            _explain(miss, alike, named),
            words.says if words else None,
            f"{listed((each.text for each in others), most=2)} failed too." if others else None,
            _extent(misses, made, list(named)),
        ),
        stage=guard.stage if guard else None,
        function=compile.function or None,
        compile=compile.id,
        call=compile.call,
        backward=bool(guard and guard.backward),
        op=guard.op if guard else None,
        source=guard.source if guard else None,
        compiler_source=guard.compiler_source if guard else None,
        exception=compile.failure.exception if compile.failure else None,
        sizes=sizes,
        expressions=(parts.expression("guard", guard.expr or 0, miss.values),) if guard and long else (),
        expr=guard.expr if guard else None,
        compiles=tuple(each.compile.id for each in misses),
        closest=miss.closest.id if miss.closest else None,
        guards=miss.failed,
        hints=words.hints if words else (),
        traceback=compile.failure.traceback if compile.failure else None,
    )


def _subjects(guards: Sequence[Guard]) -> list[str]:
    return list(dict.fromkeys(name for each in guards for name in variables(each.expr or 0) if "._" not in name))


def _summary(guard: Guard | None, sizes: dict[str, Scalar]) -> str | None:
    if guard is None:
        return None
    if guard.cause in ("static", "layout") or (sizes and guard.kind != "shape"):
        return f"{listed(sizes, quoted=False, most=2) or 'a view'} changed"
    if length := re.fullmatch(r"(len\(.*\)) == \d+", guard.text):
        return f"{length[1]} changed"
    if len(guard.text) <= parts.WIDTH:
        return f"{guard.text} failed"
    return f"a guard on {listed(sizes, quoted=False, most=2)} failed" if sizes else "a guard failed"


def _limit(run: Run, compile: Compile) -> str:
    cache = next((cache for cache in run.caches if cache.frame == compile.frame), None)
    limit = f" of {cache.limit}" if cache and cache.limit else ""
    result = "which is an error here" if compile.failure else "so calls that no compile fits now run eagerly"
    return f"The function reached the recompile limit{limit}, {result}."


def _explain(miss: Miss, alike: list[Guard], sizes: dict[str, Scalar]) -> str | None:
    if not alike or miss.closest is None:
        if miss.words and miss.closest:
            return f"torch would not reuse compile {miss.closest.id}: `{miss.words}`."
        return "No guard that the recording can evaluate tells why." if not miss.compile.reasons else None
    needs = f"Compile {miss.closest.id} needs {listed((each.text for each in alike), most=2)}"
    known = {name: value for name, value in sizes.items() if name in miss.values}
    return f"{needs}, but the call has {with_values(known)}." if known else f"{needs}, which no longer holds."


def _extent(misses: list[Miss], made: list[Compile], sizes: list[str]) -> str | None:
    if len(made) < 2:
        return None
    seconds = sum(compile.seconds or 0 for compile in made)
    cost = f", {seconds:.1f} s in all" if seconds else ""
    seen = dict.fromkeys(miss.values[sizes[0]] for miss in misses if sizes and sizes[0] in miss.values)
    values = f" `{sizes[0]}` was {listed(seen, quoted=False)}." if len(seen) > 1 else ""
    return f"{len(made)} compiles have this cause{cost}.{values}"
