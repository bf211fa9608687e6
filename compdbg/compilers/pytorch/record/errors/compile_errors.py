"""Reads the facts of a failed compile from its error, whose frames still hold the compiler's state."""

import re
import sys
import traceback
from dataclasses import replace
from typing import Any

import sympy

from compdbg.compilers.pytorch.facts import stacks
from compdbg.compilers.pytorch.facts.blame.failures import Clues, bare_failure, classified, placed
from compdbg.compilers.pytorch.facts.error_chains import Chain, chain_of
from compdbg.compilers.pytorch.record.compiles.blame import Blame, blame_derivative, blame_node
from compdbg.compilers.pytorch.record.compiles.compile_log import CompileLog
from compdbg.compilers.pytorch.record.compiles.expressions import is_symbolic
from compdbg.compilers.pytorch.record.compiles.symbols import later_symbols
from compdbg.compilers.pytorch.record.errors.assertions import failed_assertion
from compdbg.compilers.pytorch.record.errors.guard_errors import with_failing_guard
from compdbg.compilers.pytorch.record.errors.symbolic_operands import expressions_at_hand, offending_expressions
from compdbg.compilers.pytorch.record.errors.writes import with_write
from compdbg.model import Failure


def failure_in(chain: Chain) -> Failure:
    formatted = "".join(traceback.format_exception(chain.errors[0]))
    return bare_failure(type(chain.root).__name__, str(chain.root), formatted)


def compile_failure(error: BaseException, log: CompileLog) -> Failure:
    chain = chain_of(error).within_compile()
    sources = log.copier.sources
    # torch strips every frame from the errors that it raises for code that it cannot trace.
    is_traced = stacks.stage_of(chain.places) is None and any(vars(each).get("real_stack") for each in chain.errors)
    words = [f"{type(each).__name__}: {each}" for each in reversed(chain.errors)]
    failure = classified(
        failure_in(chain), chain.places, words, "trace" if is_traced or len(chain.frames) < 2 else None
    )
    asked = next((i for i in reversed(range(len(chain.places))) if stacks.is_compilers(chain.places[i])), None)
    expressions = _expressions(chain, asked)
    blame = _blame(chain, log, failure.stage, failure.backward)
    failure = replace(
        failure,
        op=blame.op,
        node=blame.node,
        source=blame.source,
        likely=blame.likely,
        related=blame.related,
        compiler_source=sources.at(stacks.deciding_place(chain.places)) if failure.cause != "bad_code" else None,
        expressions={name: log.copier.expr(value) for name, value in expressions.items()},
    )
    if type(chain.root) is AssertionError and not str(chain.root) and chain.frames:
        failure = replace(failure, asserted=failed_assertion(chain.frames[-1], chain.places[-1]))
    if "modified by an inplace operation" in failure.message and (traced := log.stages.first_graph):
        ops = [node for node in traced.nodes if node.kind == "op" and node.source == failure.source]
        failure = with_write(failure, traced, {name for op in ops for name in (op.name, *op.inputs)}, failure.source)
    graphs = [each.graph for each in log.stages.stages if each.graph]
    log.symbols += later_symbols(failure.expressions.values(), log.symbols, graphs)
    if failure.stage == "guard" and failure.cause != "constraint":
        failure = with_failing_guard(failure, chain, log)
    frames = [] if failure.stage == "trace" or failure.cause == "bad_code" else chain.frames[-12:]
    at_hand = [log.copier.expr(each) for each in expressions_at_hand(frames)]
    return placed(failure, Clues(log, str(chain.root), at_hand, sources.at))


def _expressions(chain: Chain, asked: int | None) -> dict[str, Any]:
    condition = next((vars(each)["cond"] for each in chain.errors if is_symbolic(vars(each).get("cond"))), None)
    if condition is not None:
        return {"condition" if condition.kind is sympy.core.kind.BooleanKind else "size": condition}
    if asked is None:
        return {}
    place = chain.places[asked]
    return offending_expressions(
        chain.frames[asked], place.file, place.line, chain.frames[asked + 1 :], str(chain.root)
    )


def _blame(chain: Chain, log: CompileLog, stage: str | None, backward: bool) -> Blame:
    sources = log.copier.sources
    blame = blame_node(chain.frames, sources, stage == "codegen")
    if stage == "trace":
        stacks_seen = (vars(each).get("real_stack") for each in reversed(chain.errors))
        # Export makes up a wrapper whose lines are in no file.
        written = [place for place in chain.places if place.file != "<string>"]
        running = sources.at(stacks.users_place(written)) if log.ahead_of_time else None
        return replace(blame, source=next(filter(None, map(log.copier.line_of, stacks_seen)), blame.source or running))
    if stage == "aot" and backward and (derivative := log.derivative or _warned_derivative(log)):
        return blame_derivative(*derivative, sources)
    if blame.source is None and stage is None:
        return replace(blame, source=sources.at(stacks.users_place(chain.places)))
    return blame


def _warned_derivative(log: CompileLog) -> tuple[str, str] | None:
    """With nobody watching, the only trace of the derivative that failed is the warning that autograd gave."""
    graph = log.stages.first_graph
    lines = {node.source for node in graph.all_nodes()} if graph else set()
    for key in reversed(getattr(sys.modules["torch.autograd.graph"], "__warningregistry__", {})):
        match = re.match(r"Error detected in (\w+)\.", key[0]) if isinstance(key, tuple) else None
        if match and log.copier.sources.in_trace(key[0]) in lines:
            return match[1], key[0]
    return None
