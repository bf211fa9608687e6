"""The columns of a recorded file that are no sizes."""

import re

FUNCTION, STRUCTURE = "function", "structure"
"""Every row begins with these. The second is that of `Call.structure`."""
PROCESS = "(process)"
"""The number of the process that made the call, if there were several."""
WITHHELD = "(withheld)"
"""Equal for two calls if all is equal that the compiled code may read and the file may not hold."""

_BY_POSITION = re.compile(r"\(input (\d{1,9})\)")


def by_position(position: int) -> str:
    """Stands for the name of an input that lies under a key which the file may not hold."""
    return f"(input {position})"


def position_in(column: str) -> tuple[int, str] | None:
    """The position that a column has in the place of a name, and what follows it."""
    found = _BY_POSITION.match(column)
    return (int(found[1]), column[found.end() :]) if found else None
