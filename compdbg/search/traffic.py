"""A sequence of calls, held as its distinct ones. Their order goes to a file, so that its length costs no memory."""

import functools
import itertools
import numbers
import os
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

from compdbg.analysis.sizes import named_sizes, state_of, variables_named
from compdbg.analysis.ties import size_names
from compdbg.errors import CompdbgError
from compdbg.formats.tables.numerals import Numerals
from compdbg.formats.tables.reading import Table, lines_in
from compdbg.formats.tables.rows import LineError
from compdbg.formats.traffic.reading import is_recorded, recorded_rows
from compdbg.model import Call, Run
from compdbg.model.options import Calls
from compdbg.model.text import listed
from compdbg.search.headings import SizeHeadings
from compdbg.search.recorded_traffic import Templates
from compdbg.shapes import Scalar
from compdbg.shapes.syntax import value_in

PASSED_OVER = 2**32 - 1
"""The position of a row that is not followed. It keeps the numbers of the others as they are in the file."""
_CHUNK = 1 << 14

_NumberReader = Callable[[str, str, bool], int | float | None]
"""It is given a size's name, the text of its cell, and whether it has to be a whole number."""


_Row = tuple[int, Call | None, Mapping[str, object]]
"""Its line if it has one, the recorded call that it changes, and its cells. One without a call is not followed."""


@dataclass
class Traffic:
    distinct: list[dict[str, Scalar]] = field(default_factory=list)
    """What each names, one variable each, in the order in which they first come."""
    bases: list[Call] = field(default_factory=list)
    """For each, the recorded call from which it takes the rest."""
    counts: list[int] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Sentences that name the lines and columns of a file which were not used."""
    doubts: list[str] = field(default_factory=list)
    """Sentences on why it may compile more than its distinct calls do."""
    is_whole: bool = True
    """No row of the function had to be left out."""
    is_recorded: bool = False
    """A recording wrote it, so each row has a base of its own structure."""


def read_traffic(run: Run, base: Call, calls: Calls, order: IO[bytes], others: Sequence[Call] = ()) -> Traffic:
    """Checks every row, and writes its position in `distinct` to `order`.

    A row that a recording wrote may be like one of the function's `others`, and not like `base`.
    """
    if isinstance(calls, str | os.PathLike):
        path = Path(calls).expanduser()
        try:
            traffic = _of_file(run, [base, *others], path, order)
        except LineError as error:
            raise CompdbgError(f"line {error.line} of {path.name} {error.problem}") from None
    elif isinstance(calls, Mapping) or not isinstance(calls, Iterable):
        raise CompdbgError("calls must be a path, or a list of dicts such as [{'x.size(0)': 8}, {'x.size(0)': 9}]")
    else:
        traffic = _of_rows(run, ((0, base, sizes) for sizes in calls), order)
    if not traffic.distinct:
        said = [*traffic.doubts, *traffic.notes][:1]
        raise CompdbgError(". ".join(["the traffic has no calls" + " to follow" * traffic.is_recorded, *said]))
    if traffic.is_recorded:
        traffic.distinct = [_telling(*pair, base) for pair in zip(traffic.distinct, traffic.bases, strict=True)]
        return traffic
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


def _of_file(run: Run, bases: Sequence[Call], path: Path, order: IO[bytes]) -> Traffic:
    rest, base = lines_in(path), bases[0]
    top = list(itertools.islice(rest, 2))
    lines = itertools.chain(top, rest)
    if top and is_recorded([text for _, text in top]):
        templates = Templates(bases)
        traffic = _of_rows(run, templates.rows(recorded_rows(lines)), order)
        notes, doubts = list(templates.notes()), list(templates.doubts())
        return replace(traffic, notes=notes, doubts=doubts, is_whole=templates.is_whole, is_recorded=True)
    known = f"{base.function} has {listed(size_names(base), quoted=False, most=12) or 'none'}"
    table = Table(path.name, SizeHeadings(run, base), known)
    traffic = _of_rows(run, ((row.line, base, row.sizes) for row in table.calls(lines)), order, table.numerals)
    return replace(traffic, notes=table.notes)


def _of_rows(run: Run, rows: Iterable[_Row], order: IO[bytes], numerals: Numerals | None = None) -> Traffic:
    traffic, positions, chunk = Traffic(), dict[str, int](), array("I")
    for row, (line, base, cells) in enumerate(rows, 1):
        if len(chunk) == _CHUNK:
            chunk.tofile(order)
            del chunk[:]
        if base is None:
            chunk.append(PASSED_OVER)
            continue
        if (at := positions.get(key := f"{base.number}{cells!r}")) is None:
            try:
                sizes = _checked(run, base, cells, functools.partial(numerals.read, line) if numerals else None)
            except CompdbgError as error:
                raise CompdbgError(f"row {row}{f' (line {line})' if line else ''}: {error}") from None
            at = positions[key] = positions.setdefault(f"{base.number}{sorted(sizes.items())}", len(traffic.distinct))
            if at == len(traffic.distinct):
                traffic.distinct.append(sizes)
                traffic.bases.append(base)
                traffic.counts.append(0)
        traffic.counts[at] += 1
        chunk.append(at)
    chunk.tofile(order)
    order.flush()
    return traffic


def _telling(sizes: Mapping[str, Scalar], own: Call, last: Call) -> dict[str, Scalar]:
    """Without the flags that are as in the last call, which would only lengthen every line of a forecast."""
    return {
        name: value
        for name, value in sizes.items()
        if not (isinstance(value, bool) and value is own.values[name] is last.values.get(name, value))
    }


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
        value, is_text = cell, any(isinstance(recorded, str) for recorded in like)
        if isinstance(cell, str) and number_in and not is_text:
            is_shape = len(like) > 1 and "," in cell
            value = None if is_shape else number_in(name, cell, not any(type(recorded) is float for recorded in like))
            value = value_in(cell.removeprefix("torch.Size")) if value is None else value
        # pandas and NumPy write NaN for a value that is missing.
        is_missing = number_in is not None and str(value).lower() == "nan"
        if cell is None or (isinstance(cell, str) and not cell and (number_in or not is_text)) or is_missing:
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
