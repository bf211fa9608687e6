"""Decides what a row tells of a call: its sizes, its flags, and the other values that a guard reads."""

import re
from collections.abc import Callable
from functools import cached_property

from compdbg.formats.privacy.crossings import ITEM
from compdbg.formats.privacy.evidence import Grounds
from compdbg.formats.traffic.columns import FUNCTION, STRUCTURE, by_position
from compdbg.formats.traffic.spool import SpooledCall
from compdbg.model import Call, Run
from compdbg.model.holdings import Holdings
from compdbg.shapes import Scalar, names, variables
from compdbg.shapes.syntax import constant_in

_SUBSCRIPT = re.compile(r"""\[(-?\d+|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")\]""")
_MAX_INDEX = 512
"""A recording names no more items of a list, so a larger subscript is a dict's key."""


class Disclosure:
    def __init__(self, run: Run, holdings: Callable[[], Holdings]) -> None:
        self._run, self._holdings = run, holdings
        self._read: dict[str, set[str] | None] = {}
        self._shown: dict[str, bool] = {}

    def of(self, call: SpooledCall) -> tuple[dict[str, Scalar], list[object]]:
        """The cells of its row, and what it withholds although the compiled code may depend on it."""
        cells: dict[str, Scalar] = {}
        withheld: list[object] = []
        read = self._read_by(call.function)
        for position, (name, value) in enumerate(zip(call.names, call.values, strict=True)):
            is_tensor, is_read = isinstance(value, list), read is not None and name in read
            is_item = not is_tensor and ITEM.search(name) is not None
            is_flag = isinstance(value, bool) and "[" not in name
            if value is None or not (is_tensor or is_flag or is_read or read is None):
                continue
            column = name if self._shows_name(name) else by_position(position)
            withheld += [name] if column != name and name not in (FUNCTION, STRUCTURE) else []
            if is_tensor:
                cells |= {names.size(column, dim): size for dim, size in enumerate(value[0])}
                cells |= {names.stride(column, dim): step for dim, step in enumerate(value[1])}
            elif is_flag or (is_read and not is_item and self._shows_value(value)):
                cells[column] = value
            else:
                withheld.append((name, value))
        return cells, withheld

    @cached_property
    def _grounds(self) -> Grounds:
        return Grounds(self._run, self._holdings())

    def _shows_value(self, value: Scalar) -> bool:
        return not isinstance(value, str) or value in self._grounds.vocabulary

    def _shows_name(self, name: str) -> bool:
        if name not in self._shown:
            keys = map(constant_in, _SUBSCRIPT.findall(name))
            is_plain = all(part.isidentifier() for part in _SUBSCRIPT.sub("", name).split("."))
            is_known = all(0 <= key < _MAX_INDEX if type(key) is int else self._shows_value(key) for key in keys)
            self._shown[name] = is_plain and is_known and name not in (FUNCTION, STRUCTURE)
        return self._shown[name]

    def _read_by(self, function: str) -> set[str] | None:
        """The variables of a function's calls that guards read. None if code without guards may read any."""
        if function not in self._read:
            # In a recording of several processes, a function's name may end in that of its process.
            calls = [call for call in self._run.calls if call.function.partition(" (")[0] == function]
            is_guarded = calls and all(map(self._is_guarded, calls))
            self._read[function] = {name for call in calls for name in self._reads(call)} if is_guarded else None
        return self._read[function]

    def _is_guarded(self, call: Call) -> bool:
        served = (self._run.compile_by_id.get(visit.compile or "") for visit in call.visits)
        is_skipped = any(each is not None and each.skipped == "graph_break" for each in served)
        return not is_skipped and not any(visit.fed_by or visit.followed_by for visit in call.visits)

    def _reads(self, call: Call) -> set[str]:
        found: set[str] = set()
        for visit in call.visits:
            compile = self._run.compile_by_id.get(visit.compile or "")
            if compile is None or compile.outcome != "ok":
                continue
            guarded = {name for guard in compile.guards for name in variables(guard.expr or 0)}
            guarded.update(source for symbol in compile.symbols for source in symbol.sources)
            for name in guarded:
                found.update(variables(visit.bindings.get(name, name if visit.direct else 0)))
        return found
