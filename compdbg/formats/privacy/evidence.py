"""What a run shows its compiled code to depend on. Only that, and the program's text, may enter a file."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import Any

from compdbg.formats.privacy.crossings import ITEM, Crossings, is_property, owner_of
from compdbg.formats.privacy.kept_source import Choice
from compdbg.formats.privacy.masks import NUMBER, SUBSCRIPT, compared_strings, keys_in, number_of, strings_in
from compdbg.formats.privacy.vocabulary import Vocabulary
from compdbg.model import Compile, Run
from compdbg.model.holdings import Datum, Holdings, shape_in
from compdbg.shapes import Scalar, variables, walk

_WORD = re.compile(r"\w+")


def _is_round(number: float) -> bool:
    """Like a size or a rate, and unlike an id or a measurement."""
    return abs(number) < 100_000 if isinstance(number, int) else float(f"{number:.4g}") == number


def parts_of(value: Any, seen: set[int] | None = None) -> Iterator[Any]:
    """Every dataclass within a run, each once."""
    seen = set() if seen is None else seen
    pending = [value]
    while pending:
        each = pending.pop()
        if type(each) in (tuple, dict):
            items = each.values() if type(each) is dict else each
            pending += [item for item in items if is_dataclass(item)][::-1]
        elif is_dataclass(each) and id(each) not in seen:
            seen.add(id(each))
            yield each
            pending += [getattr(each, field.name) for field in reversed(fields(each))]


class Grounds:
    def __init__(self, run: Run, holdings: Holdings) -> None:
        self.choice = Choice(run, holdings, list(parts_of(run)))
        spelled = self.choice.spelled
        self.vocabulary = Vocabulary(spelled, holdings.libraries, (*holdings.names, *_names(run)))
        self._mentioned = spelled.read
        self._values: dict[str, set[Scalar]] = defaultdict(set)
        for name, value in variables_of(run):
            self._values[name].add(value)
        held = {abs(each.value) for each in holdings.values if isinstance(each.value, int | float)}
        weights = (datum.value for datum in holdings.data if datum[:2] == ("sizes", "state"))
        known = spelled.numbers.union(spelled.other_numbers & held, *map(shape_in, weights))
        crossings = Crossings(run, known, spelled.stored, held)
        self.crossed, self.crossed_numbers = crossings.names, crossings.numbers
        self._guarded: set[str] = set()
        self._pairs: dict[str, set[Scalar]] = defaultdict(set)
        """The values that guards read, by each word of their variables' names."""
        self._public = crossings.plain | spelled.other_numbers
        self._subscripts: set[int] = set()
        for compile in run.compiles:
            self._take(compile)
        self._public -= self.crossed_numbers

    def values_of(self, name: str) -> set[Scalar]:
        return self._values.get(name, set())

    def is_public(self, number: float) -> bool:
        """Whether the file holds this number in any case."""
        return abs(number) in self._public or not math.isfinite(number)

    def allows(self, datum: Datum) -> bool:
        role, name, value = datum
        if role == "text":
            return True
        value = value.decode("latin-1") if isinstance(value, bytes) else value
        read = (value if isinstance(value, str) else abs(value)) in self._pairs.get(name, ())
        if isinstance(value, str):
            return (read or role != "row") and value in self.vocabulary
        if abs(value) in self.crossed_numbers and role != "setting":
            return False
        if role == "item":
            return read or (self.is_public(value) and (name in self._mentioned or name in self._pairs))
        if role == "row":
            return read
        if role == "key":
            return self.allows_key(value)
        return role == "setting" or self.is_public(value) or (name in self._mentioned and _is_round(value))

    def allows_key(self, number: float) -> bool:
        return self.is_public(number) or number in self._subscripts

    def allows_variable(self, name: str, value: Scalar) -> bool:
        if value is None or is_property(name, value):
            return True
        if isinstance(value, str):
            return value in self.vocabulary and (name in self._guarded or not self._is_row(name))
        owner = _WORD.findall(ITEM.sub("", name))[-1:] or [""]
        if name in self._guarded or (isinstance(value, bool) and not ITEM.search(name)):
            return True
        role: Any = "row" if self._is_row(name) else "item" if ITEM.search(name) else "attribute"
        return self.allows(Datum(role, owner[0], value))

    def _is_row(self, name: str) -> bool:
        """Whether it lies in a sequence that is too long to be a shape or a list of settings."""
        indices = re.finditer(r"\[\d+\]", name)
        return any(f"{name[: each.start()]}[16]{name[each.end() :]}" in self._values for each in indices)

    def _take(self, compile: Compile) -> None:
        crossed = self.crossed.get(compile.frame, set())
        roots = set(map(owner_of, crossed))
        # The guards of a compile that failed are guesses, and name every input.
        guards = compile.guards if compile.outcome == "ok" else ()
        names = {name for guard in guards for name in variables(guard.expr or 0)}
        names.update(source for symbol in compile.symbols for source in symbol.sources)
        self._guarded |= names - crossed
        for name in names - crossed:
            self._note(name, [each for each in self._values.get(name, ()) if not is_property(name, each)])
        for guard in guards:
            subjects = (guard.text.partition(" ")[0], *guard.reads, *variables(guard.expr or 0))
            # What code asked of a plain size may compare it with a number that crossed.
            is_pin = guard.cause not in ("decision", "required")
            if roots.isdisjoint(map(owner_of, subjects)) and (is_pin or not crossed):
                subject, _, answer = guard.text.partition(" == ")
                numbers = [number_of(each) for each in NUMBER.findall(answer or subject)]
                self._note(subject, [*numbers, *strings_in(answer)] if answer and "len(" not in subject else [])
                self._public.update(numbers)
                self._subscripts.update(map(int, SUBSCRIPT.findall(guard.text)))
        for stage in compile.stages[:1] if not crossed else ():
            nodes = stage.graph.all_nodes() if stage.graph else ()
            self._public.update(number_of(each) for node in nodes for each in NUMBER.findall(node.args))

    def _note(self, subject: str, values: list[Any]) -> None:
        kept = {each if isinstance(each, str) else abs(each) for each in values if each is not None}
        self._public.update(each for each in kept if not isinstance(each, str))
        for word in _WORD.findall(subject) if kept else ():
            self._pairs[word] |= kept


def variables_of(run: Run) -> Iterator[tuple[str, Scalar]]:
    """Each value that a variable was seen to have."""
    for call in run.calls:
        yield from call.values.items()
        yield from ((each.name, each.value) for each in call.inputs if each.value is not None)
        for visit in call.visits:
            yield from visit.observed.items()
            yield from ((name, value) for name, expr in visit.bindings.items() for value in _literals(expr)[:1])
    for compile in run.compiles:
        yield from compile.values.items()
        yield from ((name, each.example) for each in compile.symbols for name in each.sources)
        for guard in compile.guards:
            for part in walk(guard.expr or 0):
                if isinstance(part, tuple) and part[0] == "eq" and isinstance(part[1], str):
                    yield from ((part[1], value) for each in part[2:] for value in _literals(each))


def _literals(expr: Any) -> list[Scalar]:
    match expr:
        case int():
            return [expr]
        case ("str", text):
            return [text]
        case ("int" | "float", text):
            return [number_of(text)]
    return []


def _names(run: Run) -> Iterator[str]:
    """The names of functions, ops and modules; and where a log has no source to look in, the keys spelled as names."""
    for compile in run.compiles:
        yield from _WORD.findall(compile.function)
        nodes = [node for stage in compile.stages[:1] if stage.graph for node in stage.graph.all_nodes()]
        yield from (word for op in {node.op for node in nodes if node.kind == "op"} for word in _WORD.findall(op))
        yield from (word for path in {node.module[-1] for node in nodes if node.module} for word in _bare(path))
        for guard in compile.guards:
            if "._modules" in guard.text or "._parameters" in guard.text or "._buffers" in guard.text:
                yield from compared_strings(guard.text) if "keys(" in guard.text else ()
        texts = [*(guard.text for guard in compile.guards), *compile.reasons, *(node.op for node in nodes)]
        if run.origin in ("trace", "log"):
            yield from (key for text in texts for key in keys_in(text) if re.fullmatch(r"[a-zA-Z_]{1,40}\d{0,3}", key))


def _bare(path: str) -> list[str]:
    return _WORD.findall(re.sub(r"\[.*?\]", "", path))
