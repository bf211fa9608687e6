"""A sequence of calls, held as its distinct ones. Their order goes to a file, so that its length costs no memory."""

import functools
import numbers
import os
import re
from array import array
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from compdbg.analysis.sizes import named_sizes, state_of, variables_named
from compdbg.analysis.ties import size_names
from compdbg.errors import CompdbgError
from compdbg.formats.tables import read_table
from compdbg.model import Call, Run
from compdbg.model.options import Calls
from compdbg.model.text import listed
from compdbg.shapes import Scalar
from compdbg.shapes.syntax import value_in

_CHUNK = 1 << 14
_OF_A_SIZE = re.compile(r"\S*\.(?:size\(|stride\(|shape\[)\S*")


@dataclass
class Traffic:
    distinct: list[dict[str, Scalar]] = field(default_factory=list)
    """What each names, one variable each, in the order in which they first come."""
    counts: list[int] = field(default_factory=list)


def read_traffic(run: Run, base: Call, calls: Calls, order: IO[bytes]) -> Traffic:
    """Checks every row, and writes its position in `distinct` to `order`."""
    traffic, positions, chunk = Traffic(), dict[str, int](), array("I")
    for row, (line, cells) in enumerate(_rows(run, base, calls), 1):
        if (at := positions.get(key := repr(cells))) is None:
            try:
                sizes = _checked(run, base, cells, is_text=line is not None)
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
    if not traffic.distinct:
        raise CompdbgError("the traffic has no calls")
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


def _rows(run: Run, base: Call, calls: Calls) -> Iterable[tuple[int | None, Mapping[str, object]]]:
    if isinstance(calls, str | os.PathLike):
        known = f"{base.function} has {listed(size_names(base), quoted=False, most=12) or 'none'}"
        return read_table(
            Path(calls).expanduser(), functools.lru_cache(1024)(lambda name: _is_size(run, base, name)), known
        )
    if isinstance(calls, Mapping) or not isinstance(calls, Iterable):
        raise CompdbgError("calls must be a path, or a list of dicts such as [{'x.size(0)': 8}, {'x.size(0)': 9}]")
    return ((None, each) for each in calls)


def _is_size(run: Run, base: Call, column: str) -> bool:
    """Also one that only looks like it, so that a slip is an error, and is not dropped as an extra column."""
    roots = {re.split(r"[.\[]", each)[0] for each in (*(each.name for each in base.inputs), "self")}
    try:
        return bool(variables_named(run, base, column))
    except CompdbgError:
        looks = _OF_A_SIZE.fullmatch(column) or re.split(r"[.\[]", column)[0] in roots
        return bool(looks) and not re.search(r"[,;\t|\s]", column)


def _checked(run: Run, base: Call, cells: Mapping[str, object], is_text: bool) -> dict[str, Scalar]:
    if not isinstance(cells, Mapping):
        raise CompdbgError(f"a call must be a dict such as {{'x.size(0)': 8}}, not a {type(cells).__name__}")
    if is_text and not cells:
        raise CompdbgError("it names no size")
    known, sizes = base.values, {}
    for name, cell in cells.items():
        if cell is None or (isinstance(cell, str) and not cell):
            raise CompdbgError(f"{name} has no value")
        targets = variables_named(run, base, str(name))
        like = [(known if each in known else state_of(run, base))[each] for each in targets]
        if isinstance(cell, str) and is_text and not any(isinstance(each, str) for each in like):
            is_one = len(like) == 1 and re.fullmatch(r"-?\d+,(?:\d{1,2}|\d{4,})", cell)
            cell = value_in(cell.replace(",", ".") if is_one else cell)  # noqa: PLW2901
        sizes[name] = _like(cell, like[0]) if like else cell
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
