"""Small pieces of the sentences that findings are made of."""

from collections.abc import Mapping

from compdbg.model import Compile
from compdbg.model.text import listed
from compdbg.shapes import Scalar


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
