"""Puts stand-ins in the place of the user's data, alike in a run and in the copy of its program."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, replace
from functools import cached_property
from typing import Any

from compdbg.formats.privacy import masks
from compdbg.formats.privacy.crossings import is_property
from compdbg.formats.privacy.evidence import Grounds, parts_of, variables_of
from compdbg.formats.privacy.fields import FIELDS, Treatment
from compdbg.formats.privacy.frames import FRAME
from compdbg.formats.privacy.homes import without_home
from compdbg.formats.privacy.hunks import with_known_context
from compdbg.formats.privacy.julia_source import JuliaSource
from compdbg.formats.privacy.kept_source import KeptSource, spot_of
from compdbg.formats.privacy.literals import Literals
from compdbg.formats.privacy.masks import NUMBER, Mask, StandIns, number_of
from compdbg.formats.privacy.quotations import Quotations
from compdbg.formats.privacy.raised import private_words, torchs_complaints
from compdbg.formats.privacy.starring import Surroundings, starred
from compdbg.model import (
    Compile,
    Failure,
    Finding,
    Guard,
    Input,
    Listing,
    Node,
    Part,
    Run,
    Source,
    Stage,
    Symbol,
    Visit,
)
from compdbg.model.holdings import Datum, Holdings, Spot, shape_in
from compdbg.model.results.fix import Advice, Fix, Rejected
from compdbg.shapes import Expr, Scalar, literal, unknown, variables
from compdbg.shapes.expr import LEAVES

_SECRET = re.compile(r"KEY|TOKEN|SECRET|PASS|CREDENTIAL")
_LEFT_OUT = "a value that was not saved"
_TEXTS = ("name", "text", "code", "quote")
_STAND_IN_SIZE = 2
"""The least that torch does not compile apart."""
_MAX_RIVALS = 16
_MAX_INDEX = 512
"""A recording names no more items of a list, so a larger subscript is a dict's key."""


class Redaction:
    def __init__(
        self, run: Run, holdings: Holdings | None = None, values: bool = False, stand_ins: StandIns | None = None
    ) -> None:
        """With `values`, only the secrets of the environment go. Runs that are to be compared share `stand_ins`."""
        self.keeps_values = values
        self._run, self._holdings = run, holdings or Holdings()
        self._stand_ins = stand_ins or StandIns()
        # The other compilers are given a file, and run nothing, so all that they show is program text.
        self._open = values or run.redacted or run.origin == "program"
        self._keeps_source = values or run.origin == "program" or not {"iree", "julia"}.isdisjoint(run.versions)
        self._julia = JuliaSource(run) if "julia" in run.versions and not values else None
        self._numbers: dict[str, dict[Scalar, Scalar]] = {}
        self._done: dict[tuple[int, Surroundings], tuple[Any, Any]] = {}
        self._texts: dict[tuple[str, Treatment, Surroundings], str] = {}

    def run(self) -> Run:
        run: Run = self.part(self._run)
        files = {file: kept for file, text in run.files.items() if (kept := self.source(file, text))}
        return replace(run, files=files, redacted=self._run.redacted or not self._open)

    def part(self, value: Any) -> Any:
        """One part of the run, such as a finding."""
        return self._part(value, Surroundings(private=self._raised))

    def text(self, text: str) -> str:
        return without_home(self._text(text, "text", Surroundings(private=self._raised)))

    def source(self, file: str, text: str) -> str:
        """What is saved of the text of a file or a cell."""
        if self._julia:
            return self._julia.text(file, text)
        return text if self._keeps_source else self._source.texts.get(file, "")

    def datum(self, datum: Datum) -> Datum:
        role, name, value = datum
        if role in ("code", "literal") and not self._keeps_source:
            if not (need := self._evidence.choice.need_of_code(Spot.named(name))):
                return Datum("text", "", type(value)())
            value = self._source.untraced(need)(value) if role == "literal" else value
            role = "text"
        if role == "sizes" and not self._open:
            return Datum("text", "", self._sizes(str(value)))
        if self._open or role == "text" or self._evidence.allows(datum):
            if isinstance(value, str):
                value = without_home(self._without_secrets(value))
            name = without_home(self._without_secrets(name)) if self.keeps_values else ""
            return Datum(role if self.keeps_values else "text", name, value)
        if isinstance(value, str | bytes):
            text = value.decode("latin-1") if isinstance(value, bytes) else value
            # Stand-ins that tell rows apart would be a cipher of them.
            text = "*" * len(text) if role == "row" and text not in self._seen else self._stand_ins.of(text)
            return Datum("text", "", text.encode("latin-1", "replace") if isinstance(value, bytes) else text)
        return Datum("text", "", self._number("" if role == "key" else None, value))

    def words_in_use(self) -> tuple[str, ...]:
        """What a later save of the same file has to know of the program's words, without its libraries."""
        if self._run.redacted or not self.keeps_values:
            return ()
        for string in (*self._seen, *(each.value for each in self._holdings.data if isinstance(each.value, str))):
            _ = string in self._evidence.vocabulary
        return tuple(sorted(self._evidence.vocabulary.borrowed))

    @cached_property
    def _evidence(self) -> Grounds:
        return Grounds(self._run, self._holdings)

    @cached_property
    def _source(self) -> KeptSource:
        literals = Literals(self._evidence.vocabulary, self._evidence.is_public, self._stand_ins)
        return KeptSource(self._evidence.choice, literals, self._holdings.is_cut)

    @cached_property
    def _quotations(self) -> Quotations:
        return Quotations(self._source, self._evidence.choice.texts.values())

    @cached_property
    def _raised(self) -> frozenset[str]:
        """The private words of all errors, which a probe's or a fix's message can repeat."""
        errors = (each for each in parts_of(self._run) if isinstance(each, Failure | Finding) and not self._open)
        words = (word for each in errors for word in private_words(each, self._run, self._evidence, self._source))
        return frozenset(word for word in words if len(word) > 3)

    @cached_property
    def _fields(self) -> list[tuple[str, Treatment]]:
        """All the run's text."""
        found = {
            (text, treatment): None
            for part in parts_of(self._run)
            for name, treatment in FIELDS.get(type(part), {}).items()
            if treatment in (*_TEXTS, "values", "expr")
            for text in _strings(getattr(part, name), treatment)
        }
        return [*found, *((problem, "quote") for problem in self._holdings.problems)]

    @cached_property
    def _keys(self) -> list[str]:
        named = (text for text, treatment in self._fields if treatment not in ("text", "quote"))
        return list({key: None for text in named for key in masks.keys_in(text)})

    @cached_property
    def _seen(self) -> dict[str, None]:
        """The strings that the run shows as values."""
        found = [value for _, value in variables_of(self._run) if isinstance(value, str)]
        own = tuple(torchs_complaints(self._run))
        for text, treatment in self._fields:
            shown = (each for each in masks.shown_strings(text) if not each.startswith(own))
            found += masks.compared_strings(text) if treatment == "code" else shown
        for compile in self._run.compiles:
            nodes = (node for stage in compile.stages[:1] if stage.graph for node in stage.graph.all_nodes())
            found += [each for node in nodes if "assert" not in node.op for each in masks.strings_in(node.args)]
        options = (self._run.options, *(compile.options for compile in self._run.compiles))
        given = (re.sub(r"'[\w.]+': ", "", source) for each in options for source in each.values())
        return dict.fromkeys([*found, *self._keys, *(each for source in given for each in masks.strings_in(source))])

    @cached_property
    def _secrets(self) -> list[str]:
        secrets = [value for name, value in os.environ.items() if _SECRET.search(name) and len(value) >= 8]
        if self._run.redacted and not self._keeps_source and not self._holdings.is_cut:
            # A file of format version 2 has kept any string that its source spells anywhere.
            vocabulary = self._evidence.vocabulary
            spelled = (text for text in self._seen if text in vocabulary.withheld and text not in vocabulary)
            secrets += filter(masks.is_distinctive, spelled)
        return secrets

    @cached_property
    def _mask(self) -> Callable[[str], str]:
        if self._open:
            return self._without_secrets
        vocabulary = self._evidence.vocabulary
        held = (each.value for each in self._holdings.values if each.role != "text")
        strings = [
            *self._seen,
            *(
                each.decode("latin-1") if isinstance(each, bytes) else each
                for each in held
                if type(each) in (str, bytes)
            ),
            *(value for value in os.environ.values() if masks.is_distinctive(value) and not value.startswith("/")),
        ]
        withheld = [each for each in dict.fromkeys(strings) if each not in vocabulary]  # type: ignore[operator]
        for each in self._seen:
            self._string(each)
        keys = [key for key in self._keys if key not in vocabulary]
        return Mask(withheld, keys, (text for text, _ in self._fields), self._stand_ins, vocabulary.has_word)  # type: ignore[arg-type]

    @cached_property
    def _withheld_numbers(self) -> set[float]:
        evidence = self._evidence
        found = [value for name, value in variables_of(self._run) if not evidence.allows_variable(name, value)]
        found += [each.value for each in self._holdings.values if type(each.value) in (int, float)]  # type: ignore[misc]
        numbers = {abs(each) for each in found if isinstance(each, int | float) and not evidence.is_public(each)}
        return numbers | evidence.crossed_numbers

    def _without_secrets(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, self._stand_ins.of(secret)) if secret in text else text
        return text

    def _string(self, text: str) -> str:
        if self._open:
            return self._without_secrets(text)
        return text if text in self._evidence.vocabulary else self._stand_ins.of(text)

    def _number(self, variable: str | None, value: Any) -> Any:
        """One with as many digits. The different values of a variable stay different."""
        made = {} if variable is None else self._numbers.setdefault(variable, {})
        if value not in made:
            least = 10 ** int((abs(value).bit_length() - 1) * 0.30103) if type(value) is int and value else 1
            made[value] = least + len(made) if variable != "" else -least - len(made)
        return type(value)(made[value]) if type(value) is not bool else False

    def _value(self, name: str, value: Scalar, scope: Surroundings) -> Scalar:
        if isinstance(value, str):
            allowed = self._open or self._evidence.allows_variable(name, value)
            return self._string(value) if allowed else self._stand_ins.of(value)
        if self._open or value is None:
            return value
        if name in scope.crossed:
            return None
        if name and self._evidence.values_of(name) and not self._evidence.allows_variable(name, value):
            return self._number(name, value)  # type: ignore[no-any-return]
        derived = scope.crossed and not is_property(name, value) and not self._evidence.is_public(value)
        derived = derived or (scope.crossed and self._is_derived(value))
        return None if derived else value

    def _sizes(self, layout: str) -> str:
        shape = shape_in(layout)
        if not any(map(self._is_derived, shape)):
            return layout
        return str([[_STAND_IN_SIZE if self._is_derived(size) else size for size in shape]])

    def _is_derived(self, number: float) -> bool:
        return abs(number) in self._evidence.crossed_numbers

    def _part(self, value: Any, scope: Surroundings) -> Any:
        if type(value) not in FIELDS:
            if isinstance(value, Mapping):
                return {key: self._part(item, scope) for key, item in value.items()}
            return tuple(self._part(item, scope) for item in value) if isinstance(value, tuple) else None
        if (id(value), scope) not in self._done:
            inner, listed = self._scope(value, scope), FIELDS[type(value)]
            kept = {
                each.name: self._field(value, each.name, listed[each.name], inner)
                for each in fields(value)
                if each.name in listed
            }
            self._done[id(value), scope] = value, self._finished(type(value)(**kept), value, inner)
        return self._done[id(value), scope][1]

    def _scope(self, part: Any, outer: Surroundings) -> Surroundings:
        if self._open or not isinstance(part, Compile | Visit | Finding | Failure):
            return outer
        if isinstance(part, Compile | Visit):
            crossed = frozenset(self._evidence.crossed.get(part.frame, ()))
            frozen = isinstance(part, Compile) and any(
                "freezing" in f"{each}" for each in (*part.options.items(), *self._run.options)
            )
            return Surroundings(crossed, private=outer.private, folded=bool(crossed) or frozen)
        runs = part.kind == "wrong_result" or (part.kind == "error" and part.stage in ("runtime", None))
        private = set(private_words(part, self._run, self._evidence, self._source))
        if isinstance(part, Failure):
            return Surroundings(outer.crossed, runs, frozenset(private))
        compile = self._run.compile_by_id.get(part.compile or "")
        frames = [compile.frame] if compile else self._evidence.crossed
        crossed = frozenset(name for frame in frames for name in self._evidence.crossed.get(frame, ()))
        for name in {*part.sizes, *variables(part.expr or 0)}:
            values = {part.sizes.get(name), *self._evidence.values_of(name)} - {None}
            private.update(str(each) for each in values if self._value(name, each, Surroundings(crossed)) != each)
        return Surroundings(crossed, runs, frozenset(private))

    def _field(self, part: Any, name: str, treatment: Treatment, scope: Surroundings) -> Any:
        value = getattr(part, name)
        if treatment == "keep" or value is None:
            return value
        if treatment == "parts":
            return self._part(value, scope)
        if treatment == "values" and isinstance(value, Mapping):
            found = {key: self._value(key, item, scope) for key, item in value.items()}
            gone = scope.crossed if isinstance(part, Compile | Visit) else ()
            return {self._text(key, "name", scope): item for key, item in found.items() if key not in gone}
        if treatment == "values":
            names = {Input: "name", Part: "name", Symbol: "sources"}
            variable = getattr(part, names[type(part)])
            return self._value(variable if isinstance(variable, str) else next(iter(variable), ""), value, scope)
        if treatment == "expr":
            if isinstance(value, Mapping):
                return {self._text(key, "name", scope): self._bound(key, item, scope) for key, item in value.items()}
            several = name in ("shape", "stride", "assumes")
            return tuple(self._expr(each, scope) for each in value) if several else self._expr(value, scope)
        if isinstance(part, Fix | Rejected | Advice) and not self._keeps_source:
            value = self._advised(name, value)
        return self._each_text(value, "code" if type(part) is Node and name == "args" else treatment, scope)

    def _advised(self, name: str, text: str) -> str | None:
        """A fix quotes the lines that it changes, and its patch also those around them."""
        if name == "patch":
            return with_known_context(text, self._source.is_verbatim, self._quotations.code)
        if name == "library_patch":
            return text
        return self._quotations.code(text) if name == "code" else self._quotations.marked_code(text)

    def _finished(self, made: Any, part: Any, scope: Surroundings) -> Any:
        """What no one field tells."""
        if isinstance(part, Source) and part.text and self._julia:
            return replace(made, text=self._julia.line(part) or None)
        if isinstance(part, Source) and part.text and not part.package and not self._keeps_source:
            return replace(made, text=self._source.line(spot_of(part), part.text) or None)
        if isinstance(part, Symbol) and scope.crossed:
            bounds = {name: self._value("", getattr(part, name), scope) for name in ("lower", "upper")}
            return replace(made, **bounds)
        if isinstance(part, Compile) and scope.crossed:
            # A short hash of a graph can be matched by trying every number.
            return replace(made, cache_key={})
        if isinstance(part, Stage) and scope.folded and part.listing:
            return replace(made, listing=None)
        if isinstance(part, Listing) and part.language == "bytecode" and not self._open:
            return replace(made, text=masks.CONSTANT.sub(self._constant, made.text))
        if isinstance(part, Node) and scope.folded and part.lowering:
            return replace(made, lowering=replace(made.lowering, text=None))
        if isinstance(part, Guard) and (unsure := self._unsure(part.expr, made.expr)):
            return replace(made, expr=unsure)
        return made

    def _constant(self, match: re.Match[str]) -> str:
        """Dynamo builds whatever it has worked out while tracing into the bytecode that it writes."""
        evidence, strings = self._evidence, masks.strings_in(match[2])
        numbers = map(number_of, NUMBER.findall(match[2]))
        shown = all(each in evidence.vocabulary for each in strings) and all(map(evidence.allows_key, numbers))
        return match[0] if shown else f"{match[1]}(...)"

    def _unsure(self, old: Expr | None, new: Any) -> Expr | None:
        """A value that the file never saw may be the very one that a stand-in replaces."""
        match old:
            case ("eq", str(name), value) if new[0] == "eq" and new[2] != value and new[2] != unknown(_LEFT_OUT):
                seen = {literal(self._value(name, each, Surroundings())) for each in self._evidence.values_of(name)}
                others = [("ne", new[1], each) for each in sorted(seen - {new[2]}, key=str)[:_MAX_RIVALS]]
                return ("or", new, ("and", *others, unknown(_LEFT_OUT)) if others else unknown(_LEFT_OUT))
        return None

    def _bound(self, name: str, expr: Expr, scope: Surroundings) -> Expr:
        """An expression that a variable equals."""
        is_number = isinstance(expr, int) or (isinstance(expr, tuple) and expr[0] in ("int", "float"))
        if not is_number or self._open:
            return self._expr(expr, scope)
        value = self._value(name, expr if isinstance(expr, int) else number_of(expr[1]), scope)
        return unknown(_LEFT_OUT) if value is None else literal(value)

    def _expr(self, expr: Expr, scope: Surroundings) -> Expr:
        match expr:
            case str():
                return self._text(expr, "name", scope)
            case ("str", text):
                return ("str", self._string(text))
            case ("unknown", text):
                return unknown(self._text(text, "code", scope))
            case ("eq", str(name), other) if not self._open and self._evidence.values_of(name):
                return ("eq", self._expr(name, scope), self._bound(name, other, scope))
            case int() | ("int" | "float", _) if scope.crossed and not isinstance(expr, bool):
                is_public = self._evidence.is_public(expr if isinstance(expr, int) else number_of(expr[1]))
                return expr if is_public else unknown(_LEFT_OUT)
            case (head, *operands) if head not in LEAVES:
                return (head, *(self._expr(each, scope) for each in operands))
        return expr

    def _each_text(self, value: Any, treatment: Treatment, scope: Surroundings) -> Any:
        if isinstance(value, Mapping):
            return {self._text(k, "name", scope): self._each_text(v, treatment, scope) for k, v in value.items()}
        if isinstance(value, tuple):
            return tuple(self._each_text(each, treatment, scope) for each in value)
        return self._text(value, treatment, scope) if isinstance(value, str) else value

    def _text(self, text: str, treatment: Treatment, scope: Surroundings) -> str:
        key = (text, treatment, Surroundings() if treatment == "name" else scope)
        if key not in self._texts:
            pieces, start = [], 0
            for frame in FRAME.finditer(text):
                pieces.append(self._prose(text[start : frame.start()], treatment, scope))
                pieces.append(frame[0] if self._keeps_source else self._quotations.frame(frame))
                start = frame.end()
            self._texts[key] = "".join([*pieces, self._prose(text[start:], treatment, scope)])
        return self._texts[key]

    def _prose(self, text: str, treatment: Treatment, scope: Surroundings) -> str:
        if treatment != "name" and not self._keeps_source:
            text = self._quotations.prose(text)
        return self._without_numbers(self._mask(text), treatment, scope)

    def _key(self, match: re.Match[str]) -> str:
        number = int(match[0])
        return (
            match[0] if abs(number) < _MAX_INDEX or self._evidence.allows_key(number) else str(self._number("", number))
        )

    def _without_numbers(self, text: str, treatment: Treatment, scope: Surroundings) -> str:
        if self._open:
            return text
        if treatment == "name":
            return masks.SUBSCRIPT.sub(self._key, text)

        return starred(text, treatment, scope, self._evidence, self._withheld_numbers)


def _strings(value: Any, treatment: Treatment) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from value
        yield from (text for each in value.values() if treatment != "values" for text in _strings(each, treatment))
    elif isinstance(value, tuple):
        yield from (text for each in value for text in _strings(each, treatment))
