"""Finds for each row of a recording's own file of traffic a recorded call that differs from it only in values."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from compdbg.analysis.ties import size_names
from compdbg.formats.traffic.columns import position_in
from compdbg.formats.traffic.reading import RecordedRow
from compdbg.model import Call
from compdbg.model.text import counted, listed
from compdbg.shapes import names

_MAX_LISTED = 5


class Templates:
    def __init__(self, calls: Sequence[Call]) -> None:
        """`calls` are those of one function that a worker can make again, the one to prefer first."""
        self._calls = calls
        self._found: dict[object, tuple[Call, list[str]] | None] = {}
        self._functions: Counter[str] = Counter()
        self._processes: set[str] = set()
        self._variants: dict[int, tuple[str, str]] = {}
        """The structure and the mark for what is withheld, in the first row of each call."""
        self._unlike: dict[str, int] = {}
        """What a row differs in from an earlier one that has the same call, with the first such row."""
        self._lost: dict[str, list[int]] = defaultdict(list)
        """The rows that have no call, by what they have that the preferred call has not."""

    def rows(self, rows: Iterable[RecordedRow]) -> Iterator[tuple[int, Call | None, Mapping[str, object]]]:
        """The line of each, its call, and its values under that call's names. A row without a call is not followed."""
        for number, row in enumerate(rows, 1):
            if row.function != self._calls[0].function:
                self._functions[row.function] += 1
                yield row.line, None, {}
                continue
            self._processes.add(row.process)
            if (key := (row.structure, *row.cells)) not in self._found:
                self._found[key] = self._template(row)
            if (found := self._found[key]) is None:
                self._lost[self._difference(row)].append(number)
                yield row.line, None, {}
                continue
            call, variables = found
            structure, withheld = self._variants.setdefault(call.number, (row.structure, row.withheld))
            if withheld != row.withheld:
                self._unlike.setdefault("a string, a key or a number that the file withholds", number)
            if structure != row.structure:
                self._unlike.setdefault("its modes, or in the kinds of its arguments", number)
            yield row.line, call, dict(zip(variables, row.cells.values(), strict=True))

    @property
    def is_whole(self) -> bool:
        return not self._lost

    def doubts(self) -> Iterator[str]:
        for difference, rows in list(self._lost.items())[:_MAX_LISTED]:
            which = f"Rows {listed(rows, quoted=False)} were" if rows[1:] else f"Row {rows[0]} was"
            yield f"{which} not followed, and may compile: the recording has no such call, {difference}."
        if more := sum(map(len, list(self._lost.values())[_MAX_LISTED:])):
            yield f"The same goes for {counted(more, 'more row')}."
        for what, row in self._unlike.items():
            yield f"Row {row:,} differs from an earlier one in {what}, so the traffic may compile more."

    def notes(self) -> Iterator[str]:
        if self._functions:
            others = f"{counted(self._functions.total(), 'row')} of {listed(self._functions)}"
            yield f"It leaves out {others}; each function has a forecast of its own."
        if len(self._processes) > 1:
            yield f"The rows of {len(self._processes)} processes are followed as if one process got them all."

    def _template(self, row: RecordedRow) -> tuple[Call, list[str]] | None:
        """A call that was rebuilt afterwards has no structure, so only its sizes can tell."""
        for call in (each for each in self._calls if each.structure in (row.structure, None)):
            variables = [_variable(call, column) for column in row.cells]
            if _sizes(size_names(call)) <= set(variables) <= call.values.keys():
                return call, variables
        return None

    def _difference(self, row: RecordedRow) -> str:
        call = self._calls[0]
        own, usual = (_tensors(each) for each in ([_variable(call, name) for name in row.cells], size_names(call)))
        if came := own - usual:
            return f"with {listed(sorted(came), most=3)}"
        if went := usual - own:
            return f"without {listed(sorted(went), most=3)}"
        return "with the same modes, types, dtypes and layouts"


def _variable(call: Call, column: str) -> str:
    found = position_in(column)
    return call.inputs[found[0]].name + found[1] if found and found[0] < len(call.inputs) else column


def _sizes(variables: Iterable[str]) -> set[str]:
    return set(filter(names.split, variables))


def _tensors(variables: Iterable[str]) -> set[str]:
    return {parts[0] for parts in map(names.split, variables) if parts}
