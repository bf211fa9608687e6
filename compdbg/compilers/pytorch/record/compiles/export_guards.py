"""Gives an export the guards of its program and its example as a call, so that `whatif` can say which inputs fit."""

from dataclasses import replace

from compdbg.compilers.pytorch.facts.decisions import origin_of
from compdbg.compilers.pytorch.facts.guard_text import ReadGuard
from compdbg.compilers.pytorch.facts.variables import call_of
from compdbg.compilers.pytorch.internals.exports import input_checks
from compdbg.compilers.pytorch.internals.leaves import find_leaves
from compdbg.compilers.pytorch.record.compiles.compile_log import CompileLog, Exported
from compdbg.model import Guard
from compdbg.shapes import show
from compdbg.shapes.parsing import parse


def take_program(log: CompileLog, exported: Exported) -> None:
    checks = input_checks(exported.program, list(exported.arguments)[: exported.positional])
    if checks is None:
        return
    guards = []
    for expr in dict.fromkeys(parse(each, log.naming.of_syntax) for each in checks):
        origin = origin_of(expr, log.origins, log.symbols) or Guard("", "shape", stage="trace", cause="marked")
        guards.append(ReadGuard(replace(origin, text=show(expr), expr=expr)))
    log.guards, log.guards_known = guards, True
    log.split_values()
    call = call_of(log.function, find_leaves(exported.arguments), {}, {})
    log.example_call = replace(call, outcome="compile", source=next(reversed(log.extras["stack"]), None))
