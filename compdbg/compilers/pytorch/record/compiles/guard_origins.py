"""Says at which stage, and for which line, each shape guard was added.

torch's own comment on a guard cannot do that: it has no line for Inductor's guards, and it merges a symbol's bounds
into one range with one comment. So we note each decision as it is made, for `facts/decisions.py` to find.
"""

from collections.abc import Sequence
from functools import lru_cache
from types import FrameType
from typing import Any, NamedTuple

from compdbg.compilers.pytorch.facts import stacks
from compdbg.compilers.pytorch.facts.sources import place_of
from compdbg.compilers.pytorch.facts.stacks import Place, place_in_comment
from compdbg.compilers.pytorch.facts.symbols import lowered_nodes
from compdbg.compilers.pytorch.internals.dynamo import TracingContext
from compdbg.compilers.pytorch.record.compiles.blame import Blame, blame_derivative, blame_node, running_derivative
from compdbg.compilers.pytorch.record.compiles.graphs import Copier
from compdbg.model import Graph, Guard
from compdbg.model.kinds import GuardCause, TorchStage
from compdbg.shapes import show


class _Route(NamedTuple):
    """What the functions on a stack tell, whichever lines they are at."""

    from_disk: bool
    stage: TorchStage | None
    backward: bool
    cause: GuardCause


def note_decision(condition: Any, frames: Sequence[FrameType], copier: Copier) -> Guard:
    """The guard that torch is adding now. `frames` are those of the compile."""
    expr = copier.expr(condition)
    route = _route(tuple([(frame.f_code.co_filename, frame.f_code.co_name) for frame in frames]))
    if route.from_disk:
        return Guard(show(expr), "shape", expr, cause="cache")
    stage, sources = route.stage, copier.sources
    if stage == "trace":
        blame = Blame(sources.users(TracingContext.extract_stack()))
    elif stage == "aot" and (derivative := running_derivative()):
        blame = blame_derivative(*derivative, sources)
    else:
        blame = blame_node(frames, sources, stage == "codegen")
    # A node that a pass made has no line, and that of its neighbour is not the guard's.
    source = None if blame.likely else blame.source
    if source is None and stage in (None, "trace"):
        source = sources.at(stacks.users_place([place_of(frame) for frame in frames]))
    # Without a line, all that the code generator's frames tell is a step of a loop, such as `reduction`.
    op = None if stage == "codegen" and blame.source is None else blame.op
    innermost = next((place for frame in reversed(frames) if stacks.is_compilers(place := place_of(frame))), None)
    asked = sources.at(stacks.deciding_place([innermost] if innermost else []))
    return Guard(show(expr), "shape", expr, stage, route.backward, source, asked, op, route.cause)


@lru_cache(maxsize=256)
def _route(functions: tuple[tuple[str, str], ...]) -> _Route:
    """Guards come from a few stacks, over and over."""
    places = [Place(file, 0, function) for file, function in functions]
    return _Route(
        stacks.is_disk_cache(places), stacks.stage_of(places), stacks.is_backward(places), stacks.decision_cause(places)
    )


def past_decisions(copier: Copier, files: Sequence[str], graph: Graph | None) -> list[Guard]:
    """The same for a compile that nobody watched, as far as its ShapeEnv tells. `files` are the user's."""
    decisions = []
    for guard in getattr(copier.shape_env, "guards", ()):
        expr, asked = copier.expr(guard.expr), guard.sloc.framework_loc
        place = None if asked is None or isinstance(asked, str) else Place(asked.filename, asked.lineno, asked.name)
        traced = place_in_comment(guard.sloc.maybe_user_loc or "", files)
        if place is not None and (place.file == "<string>" or stacks.is_disk_cache([place])):
            decisions.append(Guard(show(expr), "shape", expr, cause="cache"))
            continue
        stage = "trace" if traced else stacks.stage_of([place]) if place else None
        backward = place is not None and place.function == "_engine_run_backward"
        in_lowering = place and not traced and stacks.in_torch(place.file) == "_inductor/lowering.py"
        nodes = lowered_nodes([place.function], graph.nodes) if place and graph and in_lowering else []
        lowered = nodes[0] if len({node.source for node in nodes}) == 1 else None
        source = (
            lowered.source if lowered else copier.sources.at(traced or stacks.users_place([place] if place else []))
        )
        stage = "lowering" if lowered else "aot" if backward and not traced else stage
        asked_at = copier.sources.at(stacks.deciding_place([place] if place else []))
        decisions.append(Guard(show(expr), "shape", expr, stage, backward, source, asked_at, None, "decision"))
    return decisions
