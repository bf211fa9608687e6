"""Reads the facts of an error that was raised while compiled code ran."""

import linecache
import os
import re
from collections.abc import Sequence
from dataclasses import replace

from compdbg.compilers.pytorch.facts import stacks
from compdbg.compilers.pytorch.facts.blame.failures import stage_in_words
from compdbg.compilers.pytorch.facts.blame.refusals import with_refusal
from compdbg.compilers.pytorch.facts.causes import cause_of
from compdbg.compilers.pytorch.facts.error_chains import Chain
from compdbg.compilers.pytorch.facts.naming import Naming
from compdbg.compilers.pytorch.facts.sources import Sources
from compdbg.compilers.pytorch.facts.stacks import Place
from compdbg.compilers.pytorch.facts.variables import values_of
from compdbg.compilers.pytorch.record.calls.observer import describe_call
from compdbg.compilers.pytorch.record.compiles.compile_log import CompileLog
from compdbg.compilers.pytorch.record.errors.backward_errors import explain_refusal, in_compiled_backward
from compdbg.compilers.pytorch.record.errors.compile_errors import failure_in
from compdbg.model import Failure, Kernel, Listing, Node, Stage
from compdbg.shapes import Scalar

_INDEXING = re.compile(r"index|embedding|gather|scatter|take|[gs]etitem|nll_loss|cross_entropy")


def ran_compiled_code(chain: Chain) -> bool:
    about_a_result = cause_of(str(chain.root)) in ("result_written", "overwritten_output", "device_assert")
    return about_a_result or in_compiled_backward(chain) or any(stacks.is_generated(at.file) for at in chain.places)


def runtime_failure(chain: Chain, logs: Sequence[CompileLog], sources: Sources) -> Failure:
    """`logs` are the compiles that the call ran, in order."""
    entered = [
        i for i, place in enumerate(chain.places) if place.function in ("compile_wrapper", "_engine_run_backward")
    ]
    places = chain.places[entered[0] :] if entered else chain.places
    backward = in_compiled_backward(chain)
    failure = replace(failure_in(chain), stage="runtime", backward=backward)
    # A Triton kernel is loaded, and may be found too large, only when it first runs.
    if stage_in_words([failure.message]) in ("runtime", "codegen"):
        failure = replace(failure, cause=cause_of(failure.message))
    if failure.cause == "refused_compile":
        failure = replace(failure, source=sources.at(stacks.users_place(places)))
        return with_refusal(failure, str(chain.root), *_refused_frame(chain))
    if failure.cause == "overwritten_output":
        read, made = sources.at(stacks.users_place(chain.places)), sources.in_trace(str(chain.root))
        return replace(failure, source=read or made, related=(made,) if read and made else ())
    if failure.cause == "device_assert" and os.environ.get("CUDA_LAUNCH_BLOCKING") != "1":
        # Kernels run behind the program, so the stack shows only where it next waited for them.
        return replace(failure, related=tuple(filter(None, [sources.at(stacks.users_place(chain.places))])))
    generated = [
        i for i, place in enumerate(places) if stacks.is_generated(place.file) or "<eval_with_key>" in place.file
    ]
    if not generated:
        # A backward graph that refuses to run objects to how it was asked to.
        failure = replace(failure, source=sources.at(stacks.users_place(chain.places if backward else places)))
        graphs = [graph for log in logs if (graph := log.stages.first_graph)]
        return explain_refusal(failure, chain, graphs, sources) if backward else failure
    place = places[generated[-1]]
    failure = replace(failure, compiler_source=sources.at(place))
    if asserted := _assertion(failure, str(chain.root).strip(), logs):
        return asserted
    for log in reversed(logs):
        stages = [stage for stage in log.stages.stages if stage.backward == backward and not stage.is_pass]
        if (
            nodes := nodes_at(place, stages)
            or _runners_of(place, stages)
            or _nodes_of_op(place, log)
            or _nodes_named_in_comment(place, log)
            or _nodes_in_name(place, log)
        ):
            return blame_among(failure, nodes, next(stage for stage in reversed(stages) if stage.graph))
    return failure


def _refused_frame(chain: Chain) -> tuple[Naming, dict[str, Scalar] | None]:
    """Its names and its variables. They are the call's if no code but torch's ran before the error."""
    wrappers = [at for at, place in enumerate(chain.places) if place.function == "compile_wrapper"]
    if not wrappers or not all(stacks.in_torch(place.file) for place in chain.places[wrappers[-1] :]):
        return Naming(), None
    call = describe_call(chain.frames[wrappers[-1]])
    if not call.entry.direct or f"function name: {call.entry.code.co_name!r}" not in str(chain.root):
        return Naming(), None
    return Naming(call.entry.code, call.entry.renames), values_of(call.leaves)


def _assertion(failure: Failure, quoted: str, logs: Sequence[CompileLog]) -> Failure | None:
    """What the compiler could not prove about a size from data, it checks at run time. The error quotes that."""
    for graph in (stage.graph for log in reversed(logs) for stage in log.stages.stages if stage.graph):
        nodes = {node.name: node for node in graph.nodes}
        for node in graph.nodes:
            said = re.search(r"assertion failed for expression (.*) on node", node.args)
            if said and node.inputs and (quoted == said[1] or said[0] in quoted):
                condition = nodes[node.inputs[0]]
                expr = condition.values[0].expr if condition.values else None
                # The node has the line that made the last of its sizes, not the one that needed this of them.
                asked = next((each.source for log in logs for each in log.assertions if each.expr == expr), None)
                return replace(
                    failure,
                    cause="assertion",
                    source=asked or node.source,
                    likely=asked is None,
                    node=node.name,
                    expressions={} if expr is None else {"condition": expr},
                )
    return None


def blame_among(failure: Failure, nodes: Sequence[Node], stage: Stage) -> Failure:
    """Of the nodes in one kernel, the likeliest is the first that computes with a symbolic number.

    An index can be out of bounds only in a node that takes one.
    """
    numbers = {
        n.name: n for n in (stage.graph.nodes if stage.graph else ()) if n.values and n.values[0].expr is not None
    }
    indexing = [node for node in nodes if failure.cause == "out_of_bounds" and _INDEXING.search(node.op)]
    nodes = indexing or nodes
    suspects = [node for node in nodes if numbers.keys() & set(node.inputs)] or nodes[-1:]
    node = suspects[0]
    used = [numbers[name] for name in node.inputs if name in numbers] if len(nodes) > 1 else []
    lines = dict.fromkeys(each.source for each in (*used, *nodes) if each.source and each.source != node.source)
    return replace(
        failure,
        source=node.source,
        op=node.op if len(nodes) == 1 else None,
        node=node.name,
        likely=len({each.source for each in nodes}) > 1,
        related=tuple(lines)[:4],
        expressions={"value": used[0].values[0].expr or 0} if used else {},
    )


def nodes_at(place: Place, stages: Sequence[Stage]) -> list[Node]:
    """The nodes behind a line of generated code, which names a kernel, a buffer or, in FX's code, the node."""
    graph = next((stage.graph for stage in reversed(stages) if stage.graph), None)
    text = linecache.getline(place.file, place.line)
    words = re.findall(r"\w+", text)
    nodes = [node for node in (graph.nodes if graph else ()) if node.kind == "op"]
    if not stacks.is_generated(place.file):
        return [node for node in nodes if [node.name] == words[:1]]
    listings = [stage.listing for stage in stages if stage.listing]
    kernels = [kernel for listing in listings for kernel in listing.kernels]
    called = [kernel for listing in listings for kernel in _called_by(text, listing)]
    written = re.search(r"out=(buf\d+)", text) or re.search(r"\b(buf\d+)\b", text)
    names = {name for k in called or [k for k in kernels if written and written[1] in k.buffers] for name in k.nodes}
    found = [node for node in nodes if node.name in names]
    return found or [node for node in nodes if written and node.lowering and written[1] in node.lowering.buffers]


def _called_by(statement: str, listing: Listing) -> list[Kernel]:
    """Calls of one kernel differ in their buffers, so the text of a statement tells which of them it is."""
    numbers = {number for number, line in enumerate(listing.text.split("\n"), 1) if line.strip() == statement.strip()}
    return [kernel for kernel in listing.kernels if any(first in numbers for first, _ in kernel.lines)]


def _runners_of(place: Place, stages: Sequence[Stage]) -> list[Node]:
    """The code of a subgraph, such as a branch of `cond`, has the subgraph's name in its function or its buffers."""
    graph = next((stage.graph for stage in reversed(stages) if stage.graph), None)
    text = f"{place.function} {linecache.getline(place.file, place.line)}"
    return [node for node in (graph.nodes if graph else ()) if any(name in text for name in node.subgraphs)]


def _nodes_of_op(place: Place, log: CompileLog) -> list[Node]:
    """Code from a disk cache has no nodes. But a line that calls an op, or checks its result, names that."""
    named = re.search(r"torch\.ops\.(\w+\.\w+)", linecache.getline(place.file, place.line))
    nodes = log.stages.first_graph.nodes if named and log.stages.first_graph else ()
    return [node for node in nodes if named and f".{named[1]}." in f".{node.op}."]


def _nodes_named_in_comment(place: Place, log: CompileLog) -> list[Node]:
    """Where Inductor was not watched, its comment above a library call still names the nodes of Dynamo's graph."""
    graph = log.stages.first_graph
    buffer = re.search(r"\bbuf\d+\b", linecache.getline(place.file, place.line))
    for number in range(place.line, max(place.line - 4, 0), -1):
        comment = re.search(r"Source Nodes: \[(.*?)\]", linecache.getline(place.file, number - 1))
        if comment and graph and buffer and buffer[0] in linecache.getline(place.file, number):
            return [node for node in graph.nodes if node.name in comment[1].split(", ")]
    return []


def _nodes_in_name(place: Place, log: CompileLog) -> list[Node]:
    """Failing that, a fused kernel is one of the graph's tensor ops, and is named after those that it holds."""
    graph = log.stages.first_graph
    name = re.search(r"\b(?:cpp|triton)_\w*fused(\w*)", linecache.getline(place.file, place.line))
    if graph is None or name is None:
        return []
    nodes = [node for node in graph.nodes if node.kind == "op" and node.values and node.values[0].shape is not None]
    return [node for node in nodes if f"_{node.op.rpartition('.')[2]}_" in name[1]] or nodes
