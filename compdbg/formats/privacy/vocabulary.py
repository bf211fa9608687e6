"""The strings, numbers and names that the saved source holds. They are no secret from one who has that source."""

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from compdbg.formats.privacy.masks import words_of
from compdbg.shapes.syntax import module_in

_TORCH_WORDS = """
    amax amin aot_eager aot_eager_decomp_partition area backward batchmean bicubic bilinear border circular complete
    constant cudagraphs default eager floor forward fro gelu high highest ij inductor leaky_relu left linear lower max
    max-autotune mean medium min nearest nearest-exact none nuc ortho prod reduce-overhead reduced reflect reflection
    relu replicate right same sigmoid sum tanh trilinear trunc upper valid xy zeros
"""
"""The choices that torch's functions take, for a log that comes without any source."""
_PYTHON_WORDS = "ascii big DEBUG ERROR float16 float32 float64 INFO int32 int64 little uint8 utf-8 WARNING"
"""The same for Python's library and NumPy."""
_TORCH_FORMS = re.compile(
    r"(?:cpu|cuda|xpu|mps|mtia|hpu|meta)(?::\d{1,3})?|torch\.(?:bool|bfloat16|(?:u?int|float|complex)\d\w{0,12})"
    r"|[a-zA-Z.]{1,9}(?:, ?[a-zA-Z.]{1,9})* ?-> ?[a-zA-Z.]{0,9}"
)
"""Devices, dtypes and the equations of `einsum`."""
_AXES = re.compile(r"[a-zA-Z_ ().,\d]{1,100}->[a-zA-Z_ ().,\d]{0,100}")
"""A pattern of einops."""
_MAX_LOOSE_LETTERS = 5
_QUOTED = re.compile(r"""(?=(["'])([^"'\n\\]{1,200})\1)""")
_DEFINED = re.compile(r"\b(?:class|def) (\w+)")
_IDENTIFIER = re.compile(r"[^\W\d]\w*")
_NUMBER = re.compile(r"(?<![\w.])\d+(?:\.\d*)?(?:e[+-]?\d+)?")


class FunctionText(NamedTuple):
    lines: range
    reads: frozenset[str]


class Text(NamedTuple):
    strings: frozenset[str]
    numbers: frozenset[float]
    functions: tuple[FunctionText, ...]
    stored: frozenset[str] = frozenset()
    """The names that a function assigns to, or whose items it changes."""


@dataclass
class Spelled:
    """What the source spells out."""

    strings: set[str] = field(default_factory=set)
    """The literals of traced code, and the names in all that is kept."""
    numbers: set[float] = field(default_factory=set)
    other_numbers: set[float] = field(default_factory=set)
    """Those that are kept in code which no call runs."""
    untraced: set[str] = field(default_factory=set)
    """The literals of other code that is kept."""
    left_out: set[str] = field(default_factory=set)
    read: set[str] = field(default_factory=set)
    """The names that a call may read, also in a branch that was not taken."""
    stored: set[str] = field(default_factory=set)

    def take(self, text: Text) -> None:
        """For a text that is kept whole."""
        self.strings |= text.strings
        self.numbers |= text.numbers
        self.stored |= text.stored


class Vocabulary:
    def __init__(self, spelled: Spelled, libraries: Iterable[str], names: Iterable[str]) -> None:
        """`libraries` are the paths of installed files."""
        self._own = {"", *_TORCH_WORDS.split(), *_PYTHON_WORDS.split(), *spelled.strings}
        self._all = self._own.union(names)
        self._own_words = set(words_of("\n".join(self._all).lower()))
        self._own.update(filter(self.tells_nothing, spelled.untraced))
        self._all.update(self._own, *map(_library_strings, libraries))
        self.withheld = (spelled.untraced | spelled.left_out) - self._all
        """The strings that only source which is left out spells."""
        whole = "\n".join(self._all).lower()
        self._pieces, self._words = set(re.findall("[a-z]+", whole)), set(words_of(whole))
        self.borrowed: set[str] = set()
        """The strings that were asked about, and that only the libraries or the names hold."""

    def __contains__(self, string: str) -> bool:
        if string in self._own or _TORCH_FORMS.fullmatch(string):
            return True
        found = string in self._all or (string not in self.withheld and self._is_compound(string))
        self.borrowed.update([string] if found else [])
        return found

    def has_word(self, word: str) -> bool:
        return word in self._pieces or word in self._words

    def tells_nothing(self, literal: str) -> bool:
        """Whether a string in code is a pattern, a format, or a name that is built of the program's own words."""
        if _AXES.fullmatch(literal) or re.fullmatch(r"__[a-z]+__", literal):
            return True
        loose = [word for word in words_of(literal) if word.lower() not in self._own_words]
        is_short = all(len(word) <= 2 for word in loose) and len("".join(loose)) <= _MAX_LOOSE_LETTERS
        return is_short and len(literal) <= 100

    def _is_compound(self, string: str) -> bool:
        """A name that code builds from its own words and a counter, such as `layer3` or `blocks.0.weight`."""
        if len(string) > 80 or not re.fullmatch(r"[a-z][a-z0-9_.]*", string):
            return False
        pieces = re.findall(r"[a-z]+|\d+", string)
        counters = [each for each in pieces if each.isdigit()]
        words = [each for each in pieces if not each.isdigit()]
        known = all(each in self._pieces for each in words) and max(map(len, words)) > 2
        return known and len(pieces) > 1 and len("".join(counters)) <= 3


@lru_cache(maxsize=256)
def read_text(text: str) -> Text:
    """Takes a lone line, or a cell with magics, for what it seems to hold."""
    if tree := module_in(text):
        return _read_tree(tree)
    strings = frozenset(_IDENTIFIER.findall(text)).union(string for _, string in _QUOTED.findall(text))
    return Text(strings, frozenset(map(float, _NUMBER.findall(text))), (FunctionText(range(1, 2), strings),))


def _read_tree(tree: ast.AST) -> Text:
    strings: set[str] = set()
    numbers: set[float] = set()
    stored: set[str] = set()
    functions = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant):
            if isinstance(node.value, int | float):
                numbers.add(node.value)
            elif isinstance(node.value, str | bytes):
                strings.add(node.value.decode("latin-1") if isinstance(node.value, bytes) else node.value)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
            functions.append(FunctionText(range(first, (node.end_lineno or first) + 1), frozenset(_reads(node))))
            stored.update(_stores(node) if getattr(node, "name", None) != "__init__" else ())
        strings.update(name for part in ("id", "attr", "arg", "name") if type(name := vars(node).get(part)) is str)
    return Text(frozenset(strings), frozenset(numbers), tuple(functions), frozenset(stored))


def _reads(function: ast.AST) -> Iterator[str]:
    for node in ast.walk(function):
        match node:
            case ast.Name(name, ast.Load()) | ast.Attribute(_, name, ast.Load()) | ast.Constant(str(name)):
                yield name


def _stores(function: ast.AST) -> Iterator[str]:
    for node in ast.walk(function):
        match node:
            case ast.Global(names) | ast.Nonlocal(names):
                yield from names
            case ast.Attribute(_, name, ast.Store()):
                yield name
            case ast.Subscript(owner, _, ast.Store()) | ast.Call(ast.Attribute(owner, "append" | "extend" | "update")):
                yield from _reads(node if isinstance(node, ast.Subscript) else owner)


@lru_cache(maxsize=1024)
def _library_strings(path: str) -> frozenset[str]:
    """Parsing all of a library would take seconds."""
    try:
        text = Path(path).read_text(encoding="utf-8", errors="replace")
    except OSError:
        return frozenset()
    return frozenset(string for _, string in _QUOTED.findall(text)).union(_DEFINED.findall(text))
