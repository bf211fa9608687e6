"""The user's program: its text, its ops as IREE parses them, and the user's names for its values."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count
from keyword import iskeyword

from compdbg.compilers.iree import syntax, tools, weights
from compdbg.compilers.iree.syntax import Op, SsaValue
from compdbg.model import Source

FILE = "program.mlir"
"""What the copy that IREE reads is called."""
MAX_LINE = 2000

_COMMENT_OR_STRING = rf"{syntax.STRING}|//.*"
_RESULTS = re.compile(r"((?:%[\w$.-]+(?::\d+)?\s*,\s*)*%[\w$.-]+(?::\d+)?)\s*=\s*$")
_NAME = re.compile(r"%([\w$.-]+)(?::(\d+))?")


@dataclass(frozen=True)
class MlirProgram:
    file: str
    """As the user named it."""
    text: str
    module: Op | None
    """With its large constants left out; None if the text is not a valid program."""

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def bare(self) -> str:
        return without_locations(self.text)

    @cached_property
    def hidden(self) -> str:
        """The text without its weights."""
        return weights.hidden(self.text)

    @cached_property
    def has_weights(self) -> bool:
        return self.hidden != self.text

    @cached_property
    def resources(self) -> str:
        """The section with the constants that the module refers to, less the large ones."""
        section = syntax.resources_of(self.text)
        small = re.findall(rf'(?<=[\s{{,])((?:[\w$.-]+|{syntax.STRING}): "0x\w{{,{MAX_LINE}}}")', section)
        return "\n{-#\ndialect_resources: {builtin: {\n" + ",\n".join(small) + "\n}}\n#-}\n" if small else ""

    @cached_property
    def functions(self) -> list[Op]:
        return [op for op in self.module.walk() if op.is_function] if self.module else []

    @cached_property
    def entries(self) -> list[Op]:
        """The functions that can be called from outside."""
        return [op for op in self.functions if op.settings().get("sym_visibility", '"public"') == '"public"']

    @cached_property
    def values(self) -> dict[str, SsaValue]:
        ops = [op for function in self.functions for op in function.walk()]
        arguments = (value for op in ops for block in op.blocks() for value in block.arguments)
        return {value.name: value for value in chain(arguments, *(op.results for op in ops))}

    @cached_property
    def ops_at(self) -> dict[tuple[int, int], Op]:
        """By line and column. The ops that a short form leaves unwritten are not among them."""
        found: dict[tuple[int, int], Op] = {}
        for op in self.module.walk() if self.module else ():
            if (place := syntax.place_of(op.location)) and place[1]:
                found.setdefault(place[1:], op)
        return found

    @cached_property
    def names(self) -> dict[str, str]:
        """For each value, a name as near to the user's as Python allows; no two are alike."""
        found: dict[str, str] = {}
        taken: set[str] = set()
        for function in sorted(self.functions, key=lambda each: each not in self.entries):
            for value, written in self._written_names(function):
                name = re.sub(r"\W", "_", written or value.name[1:])
                name = f"v{name}" if name[0].isdigit() else name
                stem = re.sub(r"\W", "_", f"{name}_in_{function.symbol}")
                choices = chain((name, stem), (f"{stem}_{number}" for number in count(2)))
                found[value.name] = next(each for each in choices if each not in taken and not iskeyword(each))
                taken.add(found[value.name])
        return found

    def op_at(self, location: str) -> Op | None:
        place = syntax.place_of(location)
        return self.ops_at.get(place[1:]) if place and place[0] == FILE else None

    def function_of(self, op: Op) -> Op | None:
        return next((each for each in self.functions if op in each.walk()), None)

    def source(self, line: int) -> Source | None:
        if not 0 < line <= len(self.lines):
            return None
        return Source(self.file, line, clipped(self.lines[line - 1].strip(), 400))

    def source_of(self, location: str) -> Source | None:
        place = syntax.place_of(location)
        return self.source(place[1]) if place and place[0] == FILE else None

    def origin_of(self, line: int) -> Source | None:
        """Where the tool that wrote this line says that it comes from, such as a line of Python."""
        pending, seen = re.findall(r"\bloc\(.*", self.lines[line - 1])[:1], set()
        while pending:
            location = pending.pop(0)
            if place := syntax.place_of(location):
                return Source(place[0], place[1])
            for alias in dict.fromkeys(re.findall(r"#[\w$.-]+", location)):
                if alias not in seen:
                    seen.add(alias)
                    pending += re.findall(rf"^{re.escape(alias)} = (.*)", self.text, re.MULTILINE)
        return None

    def start_of(self, location: str) -> int | None:
        """A location as a position in the text."""
        place = syntax.place_of(location)
        if place is None or not 0 < place[1] <= len(self.lines):
            return None
        # MLIR counts columns in bytes.
        before = self.lines[place[1] - 1].encode()[: place[2] - 1].decode(errors="ignore")
        return self._line_starts[place[1] - 1] + len(before)

    def results_of(self, op: Op) -> re.Match[str] | None:
        """The `%a, %b = ` before an op."""
        start = self.start_of(op.location) if op.results and self.op_at(op.location) is op else None
        return _RESULTS.search(self.text, max(0, start - 20 - 80 * len(op.results)), start) if start else None

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(found.end() for found in re.finditer("\n", self.text))]

    def _written_names(self, function: Op) -> Iterator[tuple[SsaValue, str | None]]:
        for op in function.walk():
            listed = self.results_of(op)
            written = [
                f"{name}_{index}" if several else name
                for name, several in _NAME.findall(listed[1] if listed else "")
                for index in range(int(several or 1))
            ]
            for index, value in enumerate(op.results):
                yield value, written[index] if len(written) == len(op.results) else None
            for value in (value for block in op.blocks() for value in block.arguments):
                start = self.start_of(value.location)
                found = _NAME.match(self.text, start) if start else None
                yield value, found[1] if found else None


def read(file: str, text: str) -> MlirProgram:
    ended = tools.opt(without_locations(text), *tools.GENERIC, *tools.ELIDED, "--mlir-print-debuginfo")
    return MlirProgram(file, text, tools.parse(ended.stdout) if ended.status == 0 else None)


def without_locations(text: str, keep_columns: bool = True) -> str:
    """Blanks every `loc(...)`, so that IREE names places in this very file."""
    pieces, done = [], 0
    # After `=`, it is the value of an attribute or an alias, and has to stay.
    for found in re.finditer(rf"{_COMMENT_OR_STRING}|(?<!= )(?<=\s)(loc\()", text):
        if found[1] and found.start() >= done:
            end = syntax.closing(text, found.end() - 1)
            before, blank = text[done : found.start()], re.sub(r"[^\n]", " ", text[found.start() : end])
            pieces += [before, blank] if keep_columns else [before.rstrip(" ")]
            done = end
    return "".join([*pieces, text[done:]])


def clipped(text: str, length: int = MAX_LINE) -> str:
    """As a recording holds it: without weights, and with each long line shortened."""
    lines = weights.hidden(text).split("\n")
    return "\n".join(f"{line[: length - 200]} … {line[-197:]}" if len(line) > length else line for line in lines)
