"""What a copy of the user's program holds, in the form in which a file's allow-list judges it."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol, get_args

Plain = bool | int | float | str | bytes
Role = Literal["text", "setting", "attribute", "item", "key", "row"]
"""Where a value lies. `text` is a part of the code, and `setting` one of torch's own, such as a layer's stride. An
`attribute` has a name to itself, an `item` is in a short sequence, and a `row` is anywhere within a long one."""


class Datum(NamedTuple):
    """One string or number. A pickle holds only its position in a list, so that a file can hold another instead."""

    role: Role
    name: str
    """The nearest attribute, key or variable that leads to it."""
    value: Plain


@dataclass(frozen=True)
class Holdings:
    data: Sequence[Datum] = ()
    texts: Sequence[str] = ()
    """The source of the user's modules."""
    libraries: Sequence[str] = ()
    """The paths of the installed files that define its classes and functions."""
    names: Sequence[str] = ()
    """The names of its attributes."""
    problems: Sequence[str] = ()
    """Why parts of it could not be copied."""


class Redactor(Protocol):
    """Decides what a file holds in the place of each of them."""

    keeps_values: bool

    def datum(self, datum: Datum) -> Datum: ...

    def text(self, text: str) -> str: ...

    def words_in_use(self) -> tuple[str, ...]: ...


def write_data(data: Iterable[Datum]) -> bytes:
    rows = [(*each[:2], [each.value.decode("latin-1")] if type(each.value) is bytes else each.value) for each in data]
    return json.dumps(rows, separators=(",", ":")).encode()


def read_data(content: bytes) -> list[Datum]:
    """Raises `ValueError` if the list is damaged."""
    try:
        data = [
            Datum(role, name, value[0].encode("latin-1") if type(value) is list else value)
            for role, name, value in json.loads(content)
        ]
    except (TypeError, AttributeError, IndexError, RecursionError) as error:
        raise ValueError("not a list of values") from error
    roles, kinds = get_args(Role), get_args(Plain)
    if not all(role in roles and type(name) is str and type(value) in kinds for role, name, value in data):
        raise ValueError("not a list of values")
    return data
