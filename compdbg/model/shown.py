"""How an answer appears in a notebook."""

import html
from typing import Any


class Shown:
    """Shows the `str` of a result in IPython, as text and as HTML."""

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        headline, _, rest = html.escape(str(self)).partition("\n")
        return f'<pre style="white-space:pre-wrap"><b>{headline}</b>\n{rest}</pre>'
