"""Why each recompile could not reuse a compile, and which recompiles have one cause."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import get_args

from compdbg.analysis.matching import closest_match, match_guards
from compdbg.model import Compile, Guard, Run, Visit
from compdbg.model.kinds import GuardKind
from compdbg.shapes import Expr, Scalar, names, show, value_or_none, variables

_TELLING_FIRST = get_args(GuardKind)
_TWO_SIDED = ("none", "member", "attribute", "aliasing")
_CONSTANT = re.compile(r"(?<![\w.\[(])-?\d[\d.e+-]*|(?<!\[)'[^']*'(?!\])")
"""A number or a string in a guard's text that is no part of a name."""
_MISMATCH = re.compile(
    r"(?P<part>size|stride|rank|requires_grad) mismatch(?: at index (?P<dim>\d+))?\. "
    r"expected (?:requires_grad=)?(?P<old>\d+)(?:, actual (?P<new>\d+))?"
)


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

    @cached_property
    def guards(self) -> list[Guard]:
        guards = [self.closest.guards[index] for index in self.failed] if self.closest else []
        return [self._narrowed[0], *guards[1:]] if self._narrowed else guards

    @cached_property
    def _narrowed(self) -> tuple[Guard, dict[str, Scalar]] | None:
        """A tensor of the state has one guard for its whole form. torch's words tell the part that failed, and how."""
        whole = self.closest.guards[self.failed[0]] if self.closest and self.failed else None
        said = _MISMATCH.search(self.words or "")
        if not (whole and said and whole.kind == "parameter" and whole.text.startswith(f"{whole.reads[0]} is ")):
            return None
        part, old = said["part"], int(said["old"])
        name = whole.reads[0] + {"rank": ".dim()", "requires_grad": ".requires_grad"}.get(
            part, f".{part}({said['dim']})"
        )
        expr: Expr = ("eq", name, old if said["new"] else bool(old))
        guard = replace(whole, text=show(expr), expr=expr, kind="tensor")
        if said["dim"]:
            guard = replace(guard, kind="shape", topic=None, cause="static" if part == "size" else "layout")
        return guard, {name: int(said["new"]) if said["new"] else not old}

    @property
    def alike(self) -> list[Guard]:
        """The first guard that failed, and the others of its sort."""
        return [each for each in self.guards if (each.kind, each.cause) == self.sort]

    @cached_property
    def values(self) -> dict[str, Scalar]:
        return self._told | self.compile.values | (self._narrowed[1] if self._narrowed else {})

    @property
    def _told(self) -> dict[str, Scalar]:
        """The new value in torch's words. Nothing else gives it for a tensor within a subclass, such as a DTensor."""
        said = _MISMATCH.search(self.words or "")
        if not (said and said["dim"] and said["new"]):
            return {}
        part = f".{said['part']}({said['dim']})"
        return {name: int(said["new"]) for name in subjects_of(self.guards[:1]) if name.endswith(part)}

    @property
    def outer_sizes(self) -> list[str]:
        """Where the guard is on a tensor within a subclass: the sizes of the whole that changed with it."""
        inner = _tensor_of(self.guards[0]) if self.failed else None
        if inner is None or self.closest is None or names.is_bookkeeping(f"{inner}."):
            return []
        sizes, before = f"{inner.rpartition('.')[0]}.size(", self.closest.example
        now = self.compile.example
        return [name for name in now if name.startswith(sizes) and before.get(name, now[name]) != now[name]]

    @property
    def came(self) -> tuple[str, ...]:
        """The items that the guard's dict has gained."""
        return self.compile.rejections[0].came if self.compile.rejections else ()

    @property
    def went(self) -> tuple[str, ...]:
        return self.compile.rejections[0].went if self.compile.rejections else ()

    @property
    def sort(self) -> tuple[str | None, ...]:
        return (self.guards[0].kind, self.guards[0].cause) if self.failed else ()

    @property
    def turns_symbolic(self) -> bool:
        """The new compile serves other values of what changed."""
        pinned = set(subjects_of([each for each in self.compile.guards if pinned_value(each) is not None]))
        free = {
            source for each in self.compile.symbols for source in each.sources if not isinstance(each.replacement, int)
        }
        changed = subjects_of(self.alike)
        return bool(changed) and (free - pinned).issuperset(changed)

    @property
    def can_recur(self) -> bool:
        """Whether the new compile asks the same again with another constant, so that a further value misses it too.

        It does not once what changed is symbolic, or where a condition has only two sides and both are compiled.
        """
        guard = self.guards[0] if self.failed else None
        if guard is None or guard.topic in _TWO_SIDED or isinstance(pinned_value(guard), bool):
            return False
        if self._narrowed or not self.compile.guards_known:
            return not self.turns_symbolic
        asked = (each for each in self.compile.guards if each.cause != "zero_one")
        return _without_constants(guard) in map(_without_constants, asked)

    @property
    def cause(self) -> object:
        """Equal for two misses that one change would cure."""
        if not self.failed:
            return self.compile.frame
        guard = self.guards[0]
        subject = variables(guard.expr) if guard.expr is not None else guard.reads or guard.text
        if guard.cause != "layout" and pinned_value(guard) is not None and not self.turns_symbolic:
            # A value that never becomes symbolic is static at first, and pinned from then on.
            return (self.compile.frame, subject)
        return (self.compile.frame, self.sort, guard.source if guard.cause == "decision" else None, subject)

    def changes(self, guards: Sequence[Guard]) -> set[object]:
        """What failed these guards, in terms that hold in every frame of a call: the call's own variables where a
        frame's are tied to them, and else the old value with the new one."""
        before = self.closest.values if self.closest else {}
        now, found = self.values, set[object](guard.text for guard in guards if guard.expr is None)
        for name in subjects_of(guards):
            formula = self.visit.bindings.get(name, name if self.visit.direct else 0) if self.visit else 0
            found.update(variables(formula))
            if name in before and name in now and before[name] != now[name]:
                found.add((before[name], now[name]))
        return found


def misses_by_cause(run: Run) -> list[list[Miss]]:
    groups: dict[object, list[Miss]] = {}
    in_call: dict[object, list[tuple[set[object], object]]] = {}
    for compile in run.compiles:
        gave_up = compile.skipped == "recompile_limit"
        if gave_up or (
            (compile.rivals or compile.reasons or compile.rejections)
            and compile.failure is None
            and not compile.skipped
        ):
            miss = miss_of(run, compile)
            # A frame after a graph break may recompile for the same change as one before it, under other names.
            earlier, own = in_call.setdefault(compile.call or compile.id, []), miss.changes(miss.guards[:1])
            cause = next((cause for changes, cause in earlier if changes & own), miss.cause)
            earlier.append((miss.changes(miss.alike), cause))
            groups.setdefault(cause, []).append(miss)
    return list(groups.values())


def miss_of(run: Run, compile: Compile) -> Miss:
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


def _without_constants(guard: Guard) -> object:
    if guard.expr is None and guard.reads:
        return guard.topic, guard.reads
    return _CONSTANT.sub("_", guard.text)


def _tensor_of(guard: Guard) -> str | None:
    parts = names.split(next(iter(variables(guard.expr or 0)), ""))
    return parts[0] if parts else None


def subjects_of(guards: Sequence[Guard]) -> list[str]:
    read = (name for guard in guards for name in variables(guard.expr or 0))
    return list(dict.fromkeys(name for name in read if not names.is_bookkeeping(name)))


def pinned_value(guard: Guard) -> Scalar:
    """The one value that a guard allows its variable; None if it is of another form."""
    match guard.expr:
        case ("eq", str(), constant):
            return value_or_none(constant, {})
    return None


def most_in_a_frame(misses: Sequence[Miss]) -> int:
    return max(Counter(each.compile.frame for each in misses).values())
