"""The strings, numbers and names that a program's text holds. They are no secret from one who has that text."""

import ast
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from compdbg.shapes.syntax import module_in

_TORCH_WORDS = """
    amax amin aot_eager aot_eager_decomp_partition area backward batchmean bicubic bilinear border circular complete
    constant cudagraphs default eager floor forward fro gelu high highest ij inductor leaky_relu left linear lower max
    max-autotune mean medium min nearest nearest-exact none nuc ortho prod reduce-overhead reduced reflect reflection
    relu replicate right same sigmoid sum tanh trilinear trunc upper valid xy zeros
"""
"""The choices that torch's functions take, for a log that comes without any source."""
_TORCH_FORMS = re.compile(
    r"(?:cpu|cuda|xpu|mps|mtia|hpu|meta)(?::\d{1,3})?|torch\.(?:bool|bfloat16|(?:u?int|float|complex)\d\w{0,12})"
    r"|[a-zA-Z.]{1,9}(?:, ?[a-zA-Z.]{1,9})* ?-> ?[a-zA-Z.]{0,9}"
)
"""Devices, dtypes and the equations of `einsum`."""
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


class Vocabulary:
    def __init__(self, texts: Iterable[str], libraries: Iterable[str], names: Iterable[str]) -> None:
        """`texts` are source code, and `libraries` the paths of more."""
        read = [read_text(each) for each in texts]
        self.numbers = {number for each in read for number in each.numbers}
        self.stored = {name for each in read for name in each.stored}
        self._own = {"", *_TORCH_WORDS.split(), *(string for each in read for string in each.strings)}
        self._all = self._own.union(names, *map(_library_strings, libraries))
        whole = "\n".join(self._all).lower()
        self._pieces, self._words = set(re.findall("[a-z]+", whole)), set(re.findall(r"[^\W_]+", whole))
        self.borrowed: set[str] = set()
        """The strings that were asked about, and that only the libraries or the names hold."""

    def __contains__(self, string: str) -> bool:
        if string in self._own or _TORCH_FORMS.fullmatch(string):
            return True
        found = string in self._all or self._is_compound(string)
        self.borrowed.update([string] if found else [])
        return found

    def has_word(self, word: str) -> bool:
        return word in self._pieces or word in self._words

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
        strings.update(name for field in ("id", "attr", "arg", "name") if type(name := vars(node).get(field)) is str)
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
