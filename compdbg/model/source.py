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
    package: str | None = None
    """The installed package that the file belongs to."""

    @property
    def place(self) -> str:
        """Such as `train.py:8`, or for a library `transformers: models/t5/modeling_t5.py:195`."""
        _, found, path = f"/{self.file}".replace("\\", "/").rpartition(f"/{self.package}/")
        return f"{self.package}: {path}:{self.line}" if self.package and found else str(self)

    def __str__(self) -> str:
        name = re.split(r"[/\\]", self.file)[-1]
        return f"{name}:{self.line}"
