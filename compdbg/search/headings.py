"""Tells which size the heading of a column stands for, however a person or a program has spelt it."""

import difflib
import functools
import re
import unicodedata
from collections.abc import Callable

from compdbg.analysis.sizes import state_of, variables_named
from compdbg.errors import CompdbgError
from compdbg.model import Call, Run
from compdbg.shapes import names

_UNIT = re.compile(r"(?P<name>.*?\S)(?:\s*[(\[](?P<unit>[^()\[\]]*[^\W\d][^()\[\]]*)[)\]]|\s*[*:])")
_SCALE = re.compile(r"(?i)\d|%|\b(?:[km]i?b?|log|thousands?|millions?|hundreds?)\b")
_OF_A_SIZE = re.compile(r"(?i)\.(?:size|stride|shape) *[(\[]|\b(?:size|stride|shape) *[(\[] *-?\d+ *[)\]]")
_MEASURE = re.compile(r"(?:size|shape|len|length|dim)\d*")
_ALIKE = 0.85
"""`temprature` is that close to `temperature`, and `timestamps` is not to `timesteps`."""


class SizeHeadings:
    def __init__(self, run: Run, call: Call) -> None:
        self._run, self._call = run, call
        self._roots = {_root(name) for name in (*(given.name for given in call.inputs), "self")}
        tensors = [given.name for given in call.inputs if given.shape is not None]
        self._tensors = {_folded(name) for name in tensors}
        self._by_folded: dict[str, set[str]] = {}
        for name in (*tensors, *call.values, *state_of(run, call)):
            for spelling in (name, name.replace(".size(", ".shape(")):
                self._by_folded.setdefault(_folded(spelling), set()).add(name)
        # Each line of a log brings the same keys again.
        self.size_named: Callable[[str], str | None] = functools.lru_cache(4096)(self._size_named)
        self.size_meant: Callable[[str], str | None] = functools.lru_cache(4096)(self._size_meant)

    def _size_named(self, heading: str) -> str | None:
        heading = unicodedata.normalize("NFKC", heading).strip()
        if name := self._spelt(heading):
            return name
        with_unit = _UNIT.fullmatch(heading)
        return self._spelt(with_unit["name"]) if with_unit and not _SCALE.search(with_unit["unit"] or "") else None

    def _spelt(self, text: str) -> str | None:
        """Exactly, or in another case and with other punctuation, as R and databases rewrite a name."""
        for spelling in dict.fromkeys((text, text.lower())):
            if "#" not in spelling and (name := names.canonical(spelling)) and self._is_known(name):
                return name
        alike = [name for name in self._by_folded.get(_folded(text), ()) if self._is_known(name)]
        return alike[0] if len(alike) == 1 else None

    def _is_known(self, name: str) -> bool:
        try:
            return bool(variables_named(self._run, self._call, name))
        except CompdbgError:
            return False

    def _size_meant(self, heading: str) -> str | None:
        return self.size_named(heading) or (heading if self._resembles(heading) else None)

    def _resembles(self, heading: str) -> bool:
        if _OF_A_SIZE.search(heading) or (_root(heading) in self._roots and not re.search(r"[,;|\s]", heading)):
            return True
        if (with_unit := _UNIT.fullmatch(heading)) and self._spelt(with_unit["name"]):
            return True
        # Such as `len(input_ids)` and `mask_length`.
        words = re.findall(r"[^\W_]+", heading.lower())
        rest = "".join(word for word in words if not _MEASURE.fullmatch(word) and not word.isdigit())
        if rest in self._tensors and any(map(_MEASURE.fullmatch, words)):
            return True
        return bool(difflib.get_close_matches(_folded(heading), self._by_folded, 1, _ALIKE))


def _root(name: str) -> str:
    return re.split(r"[.\[]", name)[0]


def _folded(text: str) -> str:
    """The sign of an index stays, since `x.size(-1)` is not `x.size(1)`."""
    return re.sub(r"""[ _.()\[\]'"`]|-(?!\d)|^\*+|\*+$""", "", text.lower())
