"""A line of code."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Source:
    file: str
    """A path, or for a notebook cell a label such as `In[3]`."""
    line: int
    text: str | None = None
    function: str | None = None

    def __str__(self) -> str:
        name = re.split(r"[/\\]", self.file)[-1]
        return f"{name}:{self.line}"
