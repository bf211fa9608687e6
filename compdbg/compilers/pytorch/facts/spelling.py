"""The only ways in which a recording's text gets into a script: as a checked name, a plain literal or a comment."""

import builtins
import keyword
import math
import re
import textwrap
from collections.abc import Mapping

from compdbg.shapes import Scalar
from compdbg.shapes.syntax import constant_in

_RESERVED = frozenset({"torch", "math", "operator", "copy", "types", "compiled", "target", "backward", "results"})
_DTYPE = re.compile(r"torch\.(?:bool|bfloat16|(?:u?int|float|complex)\d{1,3}|float[48]_e\dm\d[a-z_0-9]{0,6})")
_DEVICE = re.compile(r"(?:cpu|cuda|xpu|mps|mtia|meta)(?::\d{1,3})?")
_SETTING = re.compile(
    r"torch\.(?:(?:_dynamo|_functorch|_inductor|compiler)\.config|fx\.experimental\._config)(?:\.[a-zA-Z_]\w{0,80}){1,3}"
)
_BACKENDS = ("eager", "aot_eager", "aot_eager_decomp_partition", "cudagraphs")


class UnwritableError(Exception):
    """Something in the recording cannot be written as plain code that needs only torch."""


class Names:
    """Gives each thing a variable of its own, like its name where that is harmless."""

    def __init__(self, taken: frozenset[str] = frozenset()) -> None:
        self._given: dict[object, str] = {}
        self._taken = {*_RESERVED, *taken, *dir(builtins)} - {"input"}

    def of(self, key: object, wish: str) -> str:
        if key not in self._given:
            stem = re.sub(r"[^a-zA-Z0-9]+", "_", wish.removeprefix("self.")).strip("_")[-40:].lstrip("_")
            stem = stem if stem[:1].isalpha() else f"v{stem}"
            while stem in self._taken or keyword.iskeyword(stem):
                stem += "_"
            self._taken.add(stem)
            self._given[key] = stem
        return self._given[key]


def comment(text: str, indent: str = "") -> str:
    plain = "".join(char if char.isprintable() else " " for char in text[:2000])
    return "\n".join(f"{indent}# {line}" for line in textwrap.wrap(plain, 110 - len(indent), break_on_hyphens=False))


def constant(value: Scalar) -> str:
    return f'float("{value}")' if isinstance(value, float) and not math.isfinite(value) else ascii(value)


def is_dtype(text: object) -> bool:
    return isinstance(text, str) and bool(_DTYPE.fullmatch(text))


def is_device(text: object) -> bool:
    return isinstance(text, str) and bool(_DEVICE.fullmatch(text))


def settings(options: Mapping[str, str]) -> list[str]:
    """Statements for the settings that are numbers or switches. One that is text may name a program or a path."""
    chosen = {name: _number(source) for name, source in options.items() if _SETTING.fullmatch(name)}
    # What a cache does is not what is being reproduced.
    kept = {name: value for name, value in chosen.items() if value and "cache" not in name and "__" not in name}
    modules = sorted({re.match(r".*?config\b", name)[0] for name in kept})  # type: ignore[index]
    return [*(f"import {module}" for module in modules), *(f"{name} = {value}" for name, value in kept.items())]


def keywords(options: Mapping[str, str], backend: str | None) -> list[str]:
    """For `torch.compile`."""
    found = [f'backend="{backend}"'] if backend in _BACKENDS else []
    found += [f"{name}={value}" for name in ("dynamic", "fullgraph") if (value := _number(options.get(name, "")))]
    given = constant_in(options.get("options", "")[:5000])
    pairs = given.items() if isinstance(given, dict) else ()
    plain = {k: v for k, v in pairs if isinstance(k, str) and re.fullmatch(r"[\w.]{1,100}", k) and _number(repr(v))}
    return found + ([f"options={plain!a}"] if plain else [])


def _number(source: str) -> str | None:
    value = constant_in(source[:5000])
    return constant(value) if isinstance(value, bool | int | float) else None
