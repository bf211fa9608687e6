"""Words a difference from eager mode, and what is known of its cause, as a failure."""

from collections.abc import Sequence
from typing import Any

from compdbg.compilers.pytorch.check.locating import Location
from compdbg.compilers.pytorch.check.refusals import Refusal
from compdbg.compilers.pytorch.check.tolerance import Difference
from compdbg.compilers.pytorch.check.tracing_faults import Parting
from compdbg.compilers.pytorch.facts.sources import Sources
from compdbg.compilers.pytorch.record.compiles.compile_log import CompileLog
from compdbg.model import Failure

_MAX_LISTED = 3
_CAUSES = {
    "aot": "Dynamo's graph agrees with eager mode; the graph that AOTAutograd makes of it does not.",
    "lowering": "The graphs of Dynamo and AOTAutograd agree with eager mode; Inductor's code does not.",
    "codegen": "Inductor's code for this op is right on its own, and wrong when fused with what comes before it.",
}


def graph_failure(found: Sequence[Difference], location: Location, log: CompileLog) -> Failure:
    sources, node, backward = log.copier.sources, location.node, found[0].backward
    cause = _CAUSES.get(location.stage or "") if location.sure or location.stage == "aot" else None
    cause = (
        location.cause
        or cause
        or f"Dynamo's graph agrees with eager mode; what the {log.backend} backend made of it does not."
    )
    if location.fresh_compile_agrees:
        cached = ", and a disk cache served this one" if log.cache == "hit" else ""
        cause += f" A fresh compile of the same graph is right{cached}."
    source = sources.in_trace(node.stack_trace) if node is not None else None
    is_ours = location.cause is not None
    others = [sources.in_trace(spot.stack_trace) for spot in location.related]
    return Failure(
        message="\n".join(_listed(found) if is_ours else [*_listed(found), cause]),
        detail=cause if is_ours else None,
        kind="wrong_result",
        stage=location.stage,
        backward=backward,
        op=location.op,
        node=_last_name(node, location.op, backward, log) if location.sure else None,
        source=source,
        likely=source is not None and not location.sure,
        related=tuple(dict.fromkeys(each for each in others if each and each != source))[-4:],
        hints=(location.hint,) if location.hint else None,
        cause=location.known_cause,
        correction=location.correction,
    )


def tracing_failure(found: Sequence[Difference], parting: Parting, sources: Sources, graphs_agree: bool) -> Failure:
    if parting.hook:
        cause = (
            f"Eager mode runs the hook `{parting.hook}` here, but it was added after the compile. "
            "torch does not guard on hooks, so it reused the graph that lacks it."
        )
    elif parting.rule:
        cause = (
            f"Eager mode runs the `{parting.rule}` of this `autograd.Function`. Dynamo dropped that rule, so the "
            "compiled code takes the derivative or the batching of what `forward` does."
        )
    elif parting.branch:
        cause = "Eager mode and Dynamo's graph take different branches at this line."
    elif parting.number is not None:
        cause = "This line makes `{}` {!r} in eager mode, but Dynamo's graph goes on with another number.".format(
            *parting.number
        )
    elif graphs_agree or parting.node is not None:
        cause = "Dynamo's graph does not do what the code does, or was reused where it does not apply."
    else:
        cause = "Its graphs could not be compared one by one, so the stage is not known."
    return Failure(
        message="\n".join([*_listed(found), cause]),
        kind="wrong_result",
        stage="trace" if graphs_agree or parting.place else None,
        backward=found[0].backward,
        op=parting.node.op if parting.node is not None and parting.number is None else None,
        source=sources.at(parting.place),
        related=tuple(filter(None, [sources.at(parting.used_at)])),
        likely=parting.node is not None,
        cause="unguarded_hook" if parting.hook else None,
    )


def refusal_failure(refusal: Refusal, log: CompileLog) -> Failure:
    return Failure(
        message=f"In eager mode: {refusal.error}",
        kind="wrong_result",
        stage="lowering" if log.backend == "inductor" else "aot",
        op=refusal.node.op,
        source=log.copier.sources.in_trace(refusal.node.stack_trace),
        detail="Eager mode refuses this line. The compiled code lacks that check, and gave a result.",
        hints=("Correct the call until it runs without `torch.compile`.",),
    )


def _listed(found: Sequence[Difference]) -> list[str]:
    lines = [f"{each.text[0].upper()}{each.text[1:]}." for each in found[:_MAX_LISTED]]
    return lines + ([f"{len(found) - _MAX_LISTED} more values differ."] if len(found) > _MAX_LISTED else [])


def _last_name(node: Any, op: str | None, backward: bool, log: CompileLog) -> str | None:
    """Later graphs reuse the names of Dynamo's nodes for other things, so the node is followed by its origins."""
    graphs = [stage.graph for stage in log.stages.stages if stage.graph and stage.backward == backward]
    if len(graphs) == 1 and not backward:
        return str(node.name)
    nodes = graphs[-1].nodes if graphs else ()
    heirs, alike = [each for each in nodes if node.name in each.origins], [each for each in nodes if each.op == op]
    chosen = [each for each in heirs if each.op == op] or (alike if len(alike) == 1 else heirs)
    return chosen[-1].name if chosen else None
