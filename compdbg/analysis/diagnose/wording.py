"""Small pieces of the sentences that findings are made of."""

from collections.abc import Iterable, Mapping

from compdbg.model import Compile
from compdbg.shapes import Scalar


def listed(items: Iterable[object], quoted: bool = True, most: int = 5) -> str:
    """`a`, `b` and `c`; past `most`, the rest are only counted."""
    texts = [f"`{item}`" if quoted else str(item) for item in items]
    if len(texts) > most:
        texts = [*texts[: most - 1], f"{len(texts) - most + 1} more"]
    return " and ".join(filter(None, (", ".join(texts[:-1]), *texts[-1:])))


def with_values(values: Mapping[str, Scalar]) -> str:
    return listed((f"{name} = {value}" for name, value in values.items()), most=2)


def sentences(*parts: str | None) -> str:
    return " ".join(filter(None, parts))


def function_title(compile: Compile) -> str:
    return (compile.source.function if compile.source else None) or compile.function


def heading(kind: str, stage: str | None, subject: str | None, function: str | None, backward: bool = False) -> str:
    """Such as `error in lowering: aten.cumsum.default, in Net.forward`."""
    title = kind + (f" in {stage}" if stage else "") + (" (backward)" if backward else "")
    title += f": {subject}" if subject else ""
    return title + (f", in {function}" if function else "")
