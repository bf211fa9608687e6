"""What a run shows its compiled code to depend on. Only that, and the program's text, may enter a file."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import Any

from compdbg.formats.privacy.masks import NUMBER, SUBSCRIPT, compared_strings, keys_in, number_of, strings_in
from compdbg.formats.privacy.vocabulary import Vocabulary, read_text
from compdbg.model import Compile, Run, Source
from compdbg.model.holdings import Datum, Holdings
from compdbg.shapes import Scalar, variables, walk

_PROPERTY = re.compile(r"\)$|\.(?:dtype|device|requires_grad|_marks|_id|_is_view)$|^(?:grad_enabled|training)$")
_ITEM = re.compile(r"(?:\[-?\d+\])+$")
_WORD = re.compile(r"\w+")


def is_property(name: str, value: Scalar) -> bool:
    """Whether a variable is a size, a stride or the like, and not a value of the user's."""
    return not isinstance(value, str | float) and bool(_PROPERTY.search(name))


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


class Evidence:
    def __init__(self, run: Run, holdings: Holdings) -> None:
        sources = {each for each in parts_of(run) if type(each) is Source}
        lines = {each.text for each in sources if each.text and each.file not in run.files}
        self.vocabulary = Vocabulary(
            {*run.files.values(), *holdings.texts, *lines}, holdings.libraries, (*holdings.names, *_names(run))
        )
        self._mentioned = {name for line in lines for each in read_text(line).functions for name in each.reads}
        self._mentioned.update(*(read_text(line).strings for line in lines), *_read_by_functions(run, sources))
        self._plain = {0, 1, 2, *self.vocabulary.numbers, *_sizes(run)}
        """Numbers that the source and the sizes hold."""
        self._values: dict[str, set[Scalar]] = defaultdict(set)
        for name, value in variables_of(run):
            self._values[name].add(value)
        self._held = {abs(each.value) for each in holdings.data if isinstance(each.value, int | float)}
        self.crossed = self._crossed(run)
        """For each frame, the numbers among its inputs that came out of a tensor, or from who knows where."""
        self.crossed_numbers = {
            abs(value)
            for name in set().union(*self.crossed.values())
            for value in self._values[name]
            if isinstance(value, int | float)
        }
        self._guarded: set[str] = set()
        self._pairs: dict[str, set[Scalar]] = defaultdict(set)
        """The values that guards read, by each word of their variables' names."""
        self._public = set(self._plain)
        self._subscripts: set[int] = set()
        for compile in run.compiles:
            self._take(compile)

    def values_of(self, name: str) -> set[Scalar]:
        return self._values.get(name, set())

    def is_plain(self, number: float) -> bool:
        return abs(number) in self._plain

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
        if abs(value) in self.crossed_numbers and not self.is_plain(value):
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
        owner = _WORD.findall(_ITEM.sub("", name))[-1:] or [""]
        if name in self._guarded or (isinstance(value, bool) and not _ITEM.search(name)):
            return True
        role: Any = "row" if self._is_row(name) else "item" if _ITEM.search(name) else "attribute"
        return self.allows(Datum(role, owner[0], value))

    def _is_row(self, name: str) -> bool:
        """Whether it lies in a sequence that is too long to be a shape or a list of settings."""
        indices = re.finditer(r"\[\d+\]", name)
        return any(f"{name[: each.start()]}[16]{name[each.end() :]}" in self._values for each in indices)

    def _crossed(self, run: Run) -> dict[str, set[str]]:
        """`item` and `tolist` break the graph, and the next frame takes their result as an input."""
        visits = [visit for call in run.calls for visit in call.visits]
        first = {visit.frame for visit in visits if visit.direct}
        first |= {call.visits[0].frame for call in run.calls if call.visits and call.rebuilt}
        tied = {(visit.frame, name) for visit in visits for name in visit.bindings}
        untied = [(visit.frame, *pair) for visit in visits if not visit.direct for pair in visit.observed.items()]
        broken = any(compile.breaks or compile.skipped for compile in run.compiles)
        for compile in run.compiles:
            pinned = {name: None for guard in compile.guards for name in variables(guard.expr or 0)}
            for name, value in (pinned | compile.example).items():
                later = (broken and compile.frame not in first) or name.startswith("___stack")
                if later and name not in compile.state:
                    unseen = (compile.frame, name) not in tied or isinstance(value, bool)
                    if unseen:
                        untied.append((compile.frame, name, 0 if value is None and name in pinned else value))
            if broken and compile.frame not in first:
                untied += [(compile.frame, *pair) for pair in compile.state.items() if self._was_stored(*pair)]
        crossed: dict[str, set[str]] = defaultdict(set)
        for frame, name, value in untied:
            # The frames that a call ran tell a lone flag in any case.
            is_flag = isinstance(value, bool) and not _ITEM.search(name)
            if isinstance(value, int | float) and not is_property(name, value) and not is_flag:
                fresh = name.startswith("___stack") or _ITEM.search(name)
                if fresh or not all(self.is_plain(each) for each in self._values[name] if type(each) in (int, float)):  # type: ignore[arg-type]
                    crossed[frame].add(name)
        return dict(crossed)

    def _was_stored(self, name: str, value: Scalar) -> bool:
        """Whether the program put this number in an attribute or a global during a call: no call began with it."""
        if not isinstance(value, int | float) or not self._held or abs(value) in self._held:
            return False
        return _WORD.findall(_ITEM.sub("", name))[-1] in self.vocabulary.stored and not self.is_plain(value)

    def _take(self, compile: Compile) -> None:
        crossed = self.crossed.get(compile.frame, set())
        roots = {_ITEM.sub("", name) for name in crossed}
        # The guards of a compile that failed are guesses, and name every input.
        guards = compile.guards if compile.outcome == "ok" else ()
        names = {name for guard in guards for name in variables(guard.expr or 0)}
        names.update(source for symbol in compile.symbols for source in symbol.sources)
        self._guarded |= names - crossed
        for name in names - crossed:
            self._note(name, [each for each in self._values.get(name, ()) if not is_property(name, each)])
        for guard in guards:
            subjects = (guard.text.partition(" ")[0], *guard.reads, *variables(guard.expr or 0))
            if not roots.intersection(_ITEM.sub("", each) for each in subjects):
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
    """The names of functions and modules; and where a log has no source to look in, the keys spelled as names."""
    for compile in run.compiles:
        yield from _WORD.findall(compile.function)
        nodes = [node for stage in compile.stages[:1] if stage.graph for node in stage.graph.all_nodes()]
        yield from (word for path in {node.module[-1] for node in nodes if node.module} for word in _bare(path))
        for guard in compile.guards:
            if "._modules" in guard.text or "._parameters" in guard.text or "._buffers" in guard.text:
                yield from compared_strings(guard.text) if "keys(" in guard.text else ()
        texts = [*(guard.text for guard in compile.guards), *compile.reasons, *(node.op for node in nodes)]
        if run.origin in ("trace", "log"):
            yield from (key for text in texts for key in keys_in(text) if re.fullmatch(r"[a-zA-Z_]{1,40}\d{0,3}", key))


def _bare(path: str) -> list[str]:
    return _WORD.findall(re.sub(r"\[.*?\]", "", path))


def _read_by_functions(run: Run, sources: set[Source]) -> Iterator[frozenset[str]]:
    """The names in the innermost function of each line that ran, so also those in a branch that was not taken."""
    sites = (site.source for each in run.callers for site in (each.site, each.compiled_at) if site)
    callers = {*sites, *(call.source for call in run.calls)} - {compile.source for compile in run.compiles}
    for source in sources - callers:
        functions = read_text(run.files[source.file]).functions if source.file in run.files else ()
        around = [each for each in functions if source.line in each.lines]
        if around:
            yield min(around, key=lambda each: len(each.lines)).reads


def _sizes(run: Run) -> Iterator[int]:
    yield from (abs(value) for name, value in variables_of(run) if type(value) is int and is_property(name, value))
    yield from (math.prod(each.shape) for call in run.calls for each in call.inputs if each.shape)
    for compile in run.compiles:
        for node in (node for stage in compile.stages[:1] if stage.graph for node in stage.graph.all_nodes()):
            for shape in (value.shape for value in node.values if value.shape):
                sizes = [size for size in shape if type(size) is int]
                yield from (*sizes, math.prod(sizes))
