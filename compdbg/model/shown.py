"""How an answer appears in a notebook."""

import html
from typing import Any


class Shown:
    """Shows the `str` of a result in IPython, as text and as HTML."""

    def __init_subclass__(cls) -> None:
        # IPython stops at the first class that has a `__repr__` of its own, and every dataclass has.
        cls._repr_pretty_ = Shown._repr_pretty_  # type: ignore[method-assign]

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        headline, _, rest = html.escape(str(self)).partition("\n")
        return f'<pre style="white-space:pre-wrap;word-break:normal"><b>{headline}</b>\n{rest}</pre>'
