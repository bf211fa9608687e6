"""Finds strings and numbers in a compiler's text, and puts stand-ins in their place."""

import ast
import re
import warnings
from collections.abc import Callable, Container, Iterable, Iterator

NUMBER = re.compile(r"(?<![\w.])\d{1,400}(?:\.\d+)?(?:e[+-]?\d{1,3})?(?![\w.]\d|[a-km-zA-KM-Z_\d])")
SUBSCRIPT = re.compile(r"(?<=[\w\])]\[)-?\d{1,400}(?=\])")
CONSTANT = re.compile(r"(_CONST +\d+ )\((?!<code )(.*)\)$", re.MULTILINE)
_STRING = r"""'(?:[^'\\\n]|\\.)*(?:'|\\?$)|"(?=[^"\n]*')(?:[^"\\\n]|\\.)*(?:"|\\?$)"""
"""As `repr` writes one. It may have been cut short."""
_STRINGS = re.compile(_STRING, re.MULTILINE)
_KEY = re.compile(
    rf"(\w*)\[({_STRING})\]|(?:__getitem__\([^()\n]*?, |\.get\()({_STRING})\)|^({_STRING}) (?:not )?in (?!.*__dict__)"
)
_SCOPES = re.compile(r"[LG]|_modules|_parameters|_buffers|__dict__|__builtins_\w*|")
_COMPARED = re.compile(rf"(?: [=!]= | in [\[({{])((?:{_STRING}|(?!  # |type=<).)*)", re.MULTILINE)
_SHOWN = re.compile(rf"(?:ConstantVariable\((?:str|bytes): b?|Error[:(] ?\[?b?)({_STRING})(?=[)\],]|$)", re.MULTILINE)
_WORD = re.compile(r"[^\W_]+")
_MIN_FRAGMENT = 8


def number_of(text: str) -> int | float:
    return int(text) if text.lstrip("-").isdigit() else float(text)


def words_of(text: str) -> list[str]:
    return _WORD.findall(text)


def without_words(text: str, words: Container[str]) -> str:
    """Numbers stay."""
    return _WORD.sub(lambda word: "*" * len(word[0]) if word[0] in words and not word[0].isdecimal() else word[0], text)


def _unquoted(literal: str) -> str:
    quote = literal[0]
    for candidate in (literal, literal.rstrip("\\") + quote, literal.rpartition("\\")[0] + quote):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return str(ast.literal_eval(candidate)) if "\\" in candidate else literal[1:].removesuffix(quote)
        except (SyntaxError, ValueError):
            continue
    return literal.strip(quote)


def strings_in(code: str) -> list[str]:
    return [_unquoted(each) for each in _STRINGS.findall(code)] if "'" in code else []


def keys_in(text: str) -> Iterator[str]:
    """The keys by which a name or a guard reaches into a dict of the user's."""
    for owner, *literals in _KEY.findall(text) if "'" in text else ():
        if not literals[0] or not _SCOPES.fullmatch(owner) or (not owner and f"][{literals[0]}]" in text):
            yield _unquoted("".join(literals))


def compared_strings(code: str) -> Iterator[str]:
    for answer in _COMPARED.findall(code) if "'" in code else ():
        yield from strings_in(_KEY.sub("", answer))


def shown_strings(text: str) -> Iterator[str]:
    """The values that Dynamo shows in a message, and the only argument of an exception."""
    return map(_unquoted, _SHOWN.findall(text) if "'" in text else ())


def is_distinctive(text: str) -> bool:
    """Whether it would not turn up in a sentence by chance."""
    return len(text) >= 16 or (len(text) >= 6 and not (text.isascii() and text.isalpha()))


class StandIns:
    """Gives each string one of its own length, such as `*****3`. Two are equal only if the originals are."""

    def __init__(self) -> None:
        self._made: dict[str, str] = {}
        self._counts: dict[int, int] = {}

    def of(self, text: str) -> str:
        if text not in self._made:
            count = self._counts[len(text)] = self._counts.get(len(text), 0) + 1
            # Where a number leaves no room for a star, a symbol from the block of braille patterns on takes its place.
            mark = str(count) if len(str(count)) < len(text) else chr(0x2800 + count % 0xA000)
            self._made[text] = mark.rjust(len(text), "*") if text.strip("*0123456789") or "*" not in text else text
        return self._made[text]


class Mask:
    """Replaces the given strings wherever they stand, and the parts of them that a message may have kept."""

    def __init__(
        self,
        strings: Iterable[str],
        keys: Iterable[str],
        texts: Iterable[str],
        stand_ins: StandIns,
        is_known: Callable[[str], bool],
    ) -> None:
        """`texts` are all that will be given to it, and `is_known` tells the words of the program."""
        strings, whole = list(strings), "\n".join(texts)
        words = set(_WORD.findall(whole))
        present = [each for each in strings if _may_stand(each, words)]
        self._forms = {
            form: stand_ins.of(each)
            for each in present
            for form in (each, repr(each)[1:-1], ascii(each)[1:-1], repr(each.encode("utf-8", "replace"))[2:-1])
            if form.strip() and form in whole
        }
        self._pattern = re.compile("|".join(map(_pattern, sorted(self._forms, key=len, reverse=True))) or "(?!)")
        # A node is named after the key that leads to its tensor, in another case and with other separators.
        self._keys = ["".join(re.findall("[a-z0-9]", each.lower())) for each in keys]
        spelled = ("_*".join(each) for each in sorted(self._keys, key=len, reverse=True) if len(each) > 2)
        self._in_names = re.compile(f"(?<=_)(?:{'|'.join(spelled) or '(?!)'})(?=_|\\b)", re.IGNORECASE)
        fragments = {word for each in strings for word in _WORD.findall(each.lower()) if _is_fragment(word)}
        joined = "\n".join(word for word in fragments if not is_known(word))
        starts = {word[:_MIN_FRAGMENT] for word in joined.split("\n")}
        self._words = {
            word
            for word in words
            if _is_fragment(low := word.lower()) and not is_known(low)
            if low in joined
            or any(low[at : at + _MIN_FRAGMENT] in starts for at in range(len(low)) if not low.isalpha())
        }

    def __call__(self, text: str) -> str:
        text = self._pattern.sub(lambda match: self._forms[match[0]], text) if self._forms else text
        text = self._in_names.sub(self._key_name, text) if self._keys else text
        if self._words:
            text = _WORD.sub(lambda word: "x" * len(word[0]) if word[0] in self._words else word[0], text)
        return text

    def _key_name(self, match: re.Match[str]) -> str:
        return f"key{self._keys.index(match[0].replace('_', '').lower()) + 1}"


def _may_stand(string: str, words: set[str]) -> bool:
    """A quick test, for a program that holds a whole data set. An escape can run into the word that follows it."""
    first = _WORD.search(string)
    return first is None or first[0] in words or not (string.isascii() and string.isprintable())


def _is_fragment(word: str) -> bool:
    return len(word) >= _MIN_FRAGMENT and is_distinctive(word) and not word.isdigit()


def _pattern(form: str) -> str:
    text = re.escape(form)
    if is_distinctive(form):
        return rf"(?<![^\W_]){text}(?![^\W_])" if len(form) < 16 else text
    return rf"(?<=['\"]){text}(?=['\"])|(?<=\w = ){text}(?=`)|(?<=[\]] = ){text}(?=`)"
