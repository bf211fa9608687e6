"""A sequence of calls, held as its distinct ones. Their order goes to a file, so that its length costs no memory."""

import functools
import numbers
import os
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from compdbg.analysis.sizes import named_sizes, state_of, variables_named
from compdbg.analysis.ties import size_names
from compdbg.errors import CompdbgError
from compdbg.formats.tables.reading import Table
from compdbg.model import Call, Run
from compdbg.model.options import Calls
from compdbg.model.text import listed
from compdbg.search.headings import SizeHeadings
from compdbg.shapes import Scalar
from compdbg.shapes.syntax import value_in

_CHUNK = 1 << 14

_NumberReader = Callable[[str, str, bool], int | float | None]
"""It is given a size's name, the text of its cell, and whether it has to be a whole number."""


@dataclass
class Traffic:
    distinct: list[dict[str, Scalar]] = field(default_factory=list)
    """What each names, one variable each, in the order in which they first come."""
    counts: list[int] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Sentences that name the lines and columns of a file which were not used."""


def read_traffic(run: Run, base: Call, calls: Calls, order: IO[bytes]) -> Traffic:
    """Checks every row, and writes its position in `distinct` to `order`."""
    traffic, positions, chunk = Traffic(), dict[str, int](), array("I")
    table = _table(run, base, calls)
    given: Any = calls
    rows = ((call.line, call.sizes) for call in table.calls()) if table else ((0, sizes) for sizes in given)
    for row, (line, cells) in enumerate(rows, 1):
        if (at := positions.get(key := repr(cells))) is None:
            try:
                sizes = _checked(run, base, cells, functools.partial(table.numerals.read, line) if table else None)
            except CompdbgError as error:
                raise CompdbgError(f"row {row}{f' (line {line})' if line else ''}: {error}") from None
            at = positions[key] = positions.setdefault(repr(sorted(sizes.items())), len(traffic.distinct))
            if at == len(traffic.distinct):
                traffic.distinct.append(sizes)
                traffic.counts.append(0)
        traffic.counts[at] += 1
        chunk.append(at)
        if len(chunk) == _CHUNK:
            chunk.tofile(order)
            del chunk[:]
    chunk.tofile(order)
    order.flush()
    traffic.notes = table.notes if table else []
    if not traffic.distinct:
        raise CompdbgError(". ".join(["the traffic has no calls", *traffic.notes[:1]]))
    # An attribute that one row sets would otherwise stay so for the next.
    state = state_of(run, base)
    usual = {name: state[name] for sizes in traffic.distinct for name in sizes if name not in base.values}
    traffic.distinct = [
        sizes | {name: usual[name] for name in usual if name not in sizes} for sizes in traffic.distinct
    ]
    return traffic


def positions_in(order: str) -> Iterator[int]:
    with open(order, "rb") as file:
        while content := file.read(4 * _CHUNK):
            yield from array("I", content)


def _table(run: Run, base: Call, calls: Calls) -> Table | None:
    """None if the calls are given as they are."""
    if isinstance(calls, str | os.PathLike):
        known = f"{base.function} has {listed(size_names(base), quoted=False, most=12) or 'none'}"
        return Table(Path(calls).expanduser(), SizeHeadings(run, base), known)
    if isinstance(calls, Mapping) or not isinstance(calls, Iterable):
        raise CompdbgError("calls must be a path, or a list of dicts such as [{'x.size(0)': 8}, {'x.size(0)': 9}]")
    return None


def _checked(run: Run, base: Call, cells: Mapping[str, object], number_in: _NumberReader | None) -> dict[str, Scalar]:
    """`number_in` is for the cells of a file."""
    if not isinstance(cells, Mapping):
        raise CompdbgError(f"a call must be a dict such as {{'x.size(0)': 8}}, not a {type(cells).__name__}")
    if number_in and not cells:
        raise CompdbgError("it names no size")
    known, sizes = base.values, {}
    for name, cell in cells.items():
        targets = variables_named(run, base, str(name))
        like = [(known if target in known else state_of(run, base))[target] for target in targets]
        value = cell
        if isinstance(cell, str) and number_in and not any(isinstance(recorded, str) for recorded in like):
            is_shape = len(like) > 1 and "," in cell
            value = None if is_shape else number_in(name, cell, not any(type(recorded) is float for recorded in like))
            value = value_in(cell.removeprefix("torch.Size")) if value is None else value
        # pandas and NumPy write NaN for a value that is missing.
        is_missing = number_in is not None and str(value).lower() == "nan"
        if cell is None or (isinstance(cell, str) and not cell) or is_missing:
            raise CompdbgError(f"{name} has no value")
        sizes[name] = _like(value, like[0]) if like else value
    return named_sizes(run, base, sizes)


def _like(value: object, recorded: Scalar) -> object:
    """A spreadsheet writes `40.0` for 40, and `1` for 1.0 and for true."""
    if isinstance(value, list | tuple):
        return [_like(each, recorded) for each in value]
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not isinstance(recorded, int | float):
        return value
    is_whole = float(value).is_integer() if not isinstance(value, numbers.Integral) else True
    fits = isinstance(recorded, float) or (is_whole and (type(recorded) is int or value in (0, 1)))
    return type(recorded)(value) if fits else value  # type: ignore[call-overload]
