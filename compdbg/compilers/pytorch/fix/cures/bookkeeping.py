"""Puts off the lines that only keep numbers until the compiled call has ended.

Within the graph, each such number breaks it, or has each new total compiled for.
"""

import ast
import re
from collections.abc import Iterator, Sequence

from compdbg.compilers.pytorch.fix.case import Case, Line, root_of
from compdbg.compilers.pytorch.fix.change import Change, Loss
from compdbg.compilers.pytorch.fix.comments import indented
from compdbg.compilers.pytorch.fix.cures.counting import BUILTINS, Ledger, counting_with, holder_of, last_name
from compdbg.compilers.pytorch.fix.cures.sharing import reads_its_frame
from compdbg.compilers.pytorch.fix.cures.terms import Terms
from compdbg.compilers.pytorch.fix.source import SourceFile
from compdbg.model.text import listed

_CONDITIONAL = (ast.IfExp, ast.BoolOp, ast.Lambda, ast.comprehension)
_LATER = '''{queue} = []


def {later}(function, *values):
    """Waits for the end of the compiled call that is running, if there is one."""
    return {queue}[-1].append((function, values)) if {queue} else function(*values)'''
_CATCH_UP = """{queue}.append([])
try:
    return {{}}
finally:
    for function, values in {queue}.pop():
        function(*values)"""


def put_off(case: Case) -> Iterator[Change]:
    """`self.meter.update(loss.item())` becomes `later(keep_meter, self, loss.detach())`."""
    # All threads would share the queue.
    if any(caller.in_thread for caller in (case.original or case).run.callers):
        return
    # The call of a meter's method stands for all the lines in it.
    for line in sorted(_suspects(case), key=lambda line: not isinstance(line.statement, ast.Expr)):
        if (found := counting_with(case, line)) and (change := _queued(case, line.file, *found)):
            where = listed(map(str, found[0]), quoted=False)
            cost = "that bookkeeping runs in eager mode, so an error in it comes at the end of the call"
            yield change.described(f"put off {where} until the compiled call has ended", cost, Loss.WASTED_WORK)
            return


def _suspects(case: Case) -> Iterator[Line]:
    """The lines that keep what a guard has found changed, and the finding's own."""
    changed = re.findall(r"\w+", " ".join([case.finding.subject or "", *case.finding.sizes]))
    for file, function in case.reached(case.files) if case.finding.kind != "graph_break" else ():
        holders = ((it, holder_of(it)) for it in ast.walk(function) if isinstance(it, ast.stmt))
        yield from (Line(file, it) for it, holder in holders if holder and last_name(holder) in changed)
    if (line := case.line_at(case.finding.source)) and line.file.name in case.files:
        yield line


def _queued(case: Case, file: SourceFile, lines: Sequence[Line], state: Ledger) -> Change | None:
    queue, later = file.fresh_name("put_off"), file.fresh_name("later")
    calls = case.with_caller("call_and_catch_up", [], [], _CATCH_UP.format(queue=queue))
    if calls is None or not lines or any(line.file is not file for line in lines):
        return None
    change = file.with_shared_helper(_LATER.format(queue=queue, later=later))
    for caller in dict.fromkeys(place.call[0] for place in case.located if place.call):
        if caller is not file and not (caller.is_cell and file.is_cell):
            if (imported := caller.with_import_from(file, queue)) is None or caller.fresh_name(queue) != queue:
                return None
            change += imported
    for at, line in enumerate(lines):
        if (moved := _Deferral(case, line, state).change(later, f"_{at + 1}" if lines[1:] else "")) is None:
            return None
        change += moved
    return change + calls


class _Deferral:
    """A line's values are still computed where it stands, and handed to a function that has the rest of it."""

    def __init__(self, case: Case, line: Line, state: Ledger) -> None:
        self._file, self._statement, self._terms, self._state = line.file, line.statement, Terms(case, line), state
        self._holder = holder_of(line.statement) or ast.Name("")
        self._values: dict[ast.expr, str] = {}
        """The parts of the line that are handed on, each with the code for that."""

    def change(self, later: str, suffix: str) -> Change | None:
        file, statement, holder = self._file, self._statement, self._holder
        is_caught = any(isinstance(outer, ast.Try) for outer in file.ancestors(statement))
        is_plain = not any(isinstance(node, _CONDITIONAL) for node in ast.walk(statement))
        is_plain &= self._terms.one(holder).kind in ("other", "value") and not reads_its_frame(statement)
        if is_caught or not is_plain or not self._can_wait(statement):
            return None
        owners = sorted({root_of(ast.unparse(holder))} & file.locals_at(statement))
        parameters = {owner: owner for owner in owners} | self._parameters()
        function = file.fresh_name(f"keep_{last_name(holder).lower().strip('_')}{suffix}")
        body = file.segment_with(statement, {part: parameters[code] for part, code in self._values.items()})
        helper = file.with_helper(statement, f"def {function}({', '.join(parameters.values())}):\n{indented(body)}")
        return helper + file.replace(statement, f"{later}({', '.join([function, *parameters])})")

    def _parameters(self) -> dict[str, str]:
        """The name for each value, by its code. A variable keeps its own."""
        named = {code: part.id for part, code in self._values.items() if isinstance(part, ast.Name)}
        others = dict.fromkeys(code for code in self._values.values() if code not in named)
        return named | {code: self._file.fresh_name(f"value{at + 1 if at else ''}") for at, code in enumerate(others)}

    def _can_wait(self, node: ast.AST) -> bool:
        """Notes the values on the way."""
        if isinstance(node, ast.Constant) or ast.unparse(node) == ast.unparse(self._holder):
            return True
        if isinstance(node, ast.expr) and not any(self._state.mentions_in(node)) and self._takes(node):
            return True
        match node:
            case ast.Call(callee, args, keywords):
                held, is_own = self._terms.one(callee), node is getattr(self._statement, "value", None)
                if isinstance(callee, ast.Attribute):
                    is_known = callee.attr == "get" or (is_own and isinstance(self._statement, ast.Expr))
                    return is_known and all(map(self._can_wait, (callee.value, *args, *keywords)))
                return held.kind == "builtin" and held.name in BUILTINS and all(map(self._can_wait, (*args, *keywords)))
            case ast.Name() | ast.Attribute():
                return False
        return all(map(self._can_wait, ast.iter_child_nodes(node)))

    def _takes(self, node: ast.expr) -> bool:
        """A tensor that is read as a number, or a value of Python's that reads none."""
        if read := self._tensor_read(node):
            # The rest of the call may write to a tensor that has a name.
            is_shared = (term := self._terms.of(read)) and term.aliases
            self._values[read] = f"{self._file.as_owner(read)}.detach(){'.clone()' if is_shared else ''}"
            return True
        term = self._terms.of(node)
        if term is None or term.is_tensor or term.aliases or any(map(self._tensor_read, ast.walk(node))):
            return False
        self._values[node] = self._file.segment(node)
        return True

    def _tensor_read(self, node: ast.AST) -> ast.expr | None:
        match node:
            case ast.Call(ast.Attribute(read, "item" | "tolist"), [], []) | ast.Call(ast.Name("float" | "int"), [read]):
                return read if (term := self._terms.of(read)) and term.is_tensor else None
        return None
