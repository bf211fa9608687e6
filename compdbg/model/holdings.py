"""What a copy of the user's program holds, in the form in which a file's allow-list judges it."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol, get_args

Plain = bool | int | float | str | bytes
Role = Literal["text", "setting", "attribute", "item", "key", "row", "code", "literal", "sizes"]
"""Where a value lies. `text` needs no judging, and `setting` is one of torch's own, such as a layer's stride. An
`attribute` has a name to itself, an `item` is in a short sequence, and a `row` is anywhere within a long one. `code` is
the bytecode of one of the user's functions, and a `literal` one of its constants; the name of both is a `Spot`.
`sizes` is a JSON list of a tensor's shape and of what follows from that."""


class Spot(NamedTuple):
    """A line of the user's, and the name of the function that it is in or starts."""

    file: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{self.line}:{self.function}:{self.file}"

    @classmethod
    def named(cls, name: str) -> "Spot":
        """The reverse of `str`. A damaged name leads to no line."""
        line, function, file, *_ = (*name.split(":", 2), "", "")
        return cls(file, int(line) if line.isdecimal() and len(line) < 10 else 0, function)


@dataclass(frozen=True)
class Reach:
    """What is known to be used of the user's source."""

    traced: frozenset[Spot] = frozenset()
    held: frozenset[Spot] = frozenset()
    """The functions that the program holds as values, such as hooks and backends."""
    classes: frozenset[str] = frozenset()
    """The names of the classes that it holds, or has objects of."""
    overrides: frozenset[str] = frozenset()
    """The methods that those classes redefine for a library, which may call them."""
    imported: frozenset[str] = frozenset()
    """The files that a worker runs as it imports them."""
    calls: frozenset[Spot] = frozenset()
    """The lines that called compiled code."""
    shown: frozenset[Spot] = frozenset()
    """Any line that the run points to."""
    complaints: frozenset[Spot] = frozenset()
    """The lines that wrote the message of an error."""


class Datum(NamedTuple):
    """One string or number. A pickle holds only its position in a list, so that a file can hold another instead."""

    role: Role
    name: str
    """The nearest attribute, key or variable that leads to it."""
    value: Plain


@dataclass(frozen=True)
class Holdings:
    data: Sequence[Datum] = ()
    texts: Mapping[str, str] = field(default_factory=dict)
    """The source of the user's modules, by file."""
    libraries: Sequence[str] = ()
    """The paths of the installed files that define its classes and functions."""
    names: Sequence[str] = ()
    """The names of its attributes."""
    problems: Sequence[str] = ()
    """Why parts of it could not be copied."""
    reach: Reach = Reach()
    is_cut: bool = False
    """Its texts, and the run's, are excerpts already."""

    @property
    def values(self) -> list[Datum]:
        """The data that is neither code nor the layout of a tensor."""
        return [datum for datum in self.data if datum.role not in ("code", "literal", "sizes")]


def shape_in(sizes: Plain) -> list[int]:
    """For the value of a datum whose role is `sizes`."""
    return [int(size) for size in re.findall(r"\d{1,20}", str(sizes).partition("]")[0])]


class Redactor(Protocol):
    """Decides what a file holds in the place of each of them."""

    keeps_values: bool

    def datum(self, datum: Datum) -> Datum: ...

    def text(self, text: str) -> str: ...

    def source(self, file: str, text: str) -> str: ...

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
