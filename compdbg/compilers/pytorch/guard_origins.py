"""Says at which stage, and for which line, each shape guard was added.

torch's own comment on a guard cannot do that: it has no line for Inductor's guards, and it merges a symbol's bounds
into one range with one comment. So we note each decision as it is made, and match the final guards to the notes.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from types import FrameType
from typing import Any

import torch

from compdbg.compilers.pytorch import stacks
from compdbg.compilers.pytorch.blame import Blame, blame_derivative, blame_node, running_derivative
from compdbg.compilers.pytorch.graphs import Copier
from compdbg.compilers.pytorch.sources import place_of
from compdbg.compilers.pytorch.stacks import Place
from compdbg.model import Guard
from compdbg.shapes import Expr, Scalar, show, truth, variables, walk


def note_decision(condition: Any, frames: Sequence[FrameType], copier: Copier) -> Guard:
    """The guard that torch is adding now."""
    expr = copier.expr(condition)
    frames = frames[stacks.compile_start([place_of(frame) for frame in frames]) :]
    places = [place_of(frame) for frame in frames]
    if stacks.is_disk_cache(places):
        return Guard(show(expr), "shape", expr, cause="cache")
    stage, sources = stacks.stage_of(places), copier.sources
    if stage == "trace":
        blame = Blame(sources.users(torch._guards.TracingContext.extract_stack()))
    elif stage == "aot" and (derivative := running_derivative()):
        blame = blame_derivative(*derivative, sources)
    else:
        blame = blame_node(frames, sources)
    asked = next((place for place in reversed(places) if stacks.is_compilers(place)), None)
    source = blame.source or (sources.at(stacks.users_place(places)) if stage is None else None)
    cause = "required" if any(place.function == "expect_true" for place in places) else "decision"
    return Guard(
        show(expr), "shape", expr, stage, stacks.is_backward(places), source, sources.at(asked), blame.op, cause
    )


def past_decisions(copier: Copier, files: Sequence[str]) -> list[Guard]:
    """The same for a compile that nobody watched, as far as its ShapeEnv tells. `files` are the user's."""
    decisions = []
    for guard in getattr(copier.shape_env, "guards", ()):
        expr, asked = copier.expr(guard.expr), guard.sloc.framework_loc
        place = None if asked is None or isinstance(asked, str) else Place(asked.filename, asked.lineno, asked.name)
        traced = place_in_comment(guard.sloc.maybe_user_loc or "", files)
        if place is not None and place.file == "<string>":
            decisions.append(Guard(show(expr), "shape", expr, cause="cache"))
            continue
        source = copier.sources.at(traced or stacks.users_place([place] if place else []))
        stage = "trace" if traced else stacks.stage_of([place]) if place else None
        decisions.append(
            Guard(show(expr), "shape", expr, stage, False, source, copier.sources.at(place), None, "decision")
        )
    return decisions


def place_in_comment(comment: str, files: Sequence[str]) -> Place | None:
    """The user's line in a guard's comment. torch shortens the path, so it is matched with the files that were traced."""
    match = re.search(r"# +(\S[^#]*?):(\d+) in (\S+)", comment)
    file = next((file for file in files if file.endswith(match[1])), None) if match else None
    return Place(file, int(match[2]), match[3]) if match and file and stacks.is_users(file) else None


def with_origin(guard: Guard, decisions: Sequence[Guard], example: Mapping[str, Scalar]) -> Guard:
    """Gives a final guard the origin of the first decision that fails with it, just beside the example sizes."""
    if guard.expr is None:
        return guard
    own = set(variables(guard.expr))
    related = [each for each in decisions if each.expr is not None and own & set(variables(each.expr))]
    origin = next((each for each in related if each.expr == guard.expr), None)
    if origin is None and related:
        points = list(_counterexamples(guard.expr, example))
        misses = [sum(truth(each.expr or True, point) is False for point in points) for each in related]
        origin = related[misses.index(max(misses))] if max(misses) else None
    return (
        guard
        if origin is None
        else replace(origin, text=guard.text, kind=guard.kind, expr=guard.expr, fatal=guard.fatal)
    )


def _counterexamples(expr: Expr, example: Mapping[str, Scalar]) -> Iterator[dict[str, Scalar]]:
    """For each variable, the nearest values below and above the example's at which the guard fails."""
    constants = [part for part in walk(expr) if type(part) is int]
    for name in variables(expr):
        value = example.get(name)
        if not isinstance(value, int | float):
            continue
        near = {centre + step for centre in (value, *constants) for step in range(-3, 4)} | {value * 2, value * 1000}
        least = 2 if ".size(" in name else -(2**63)
        for side in (
            sorted((n for n in near if least <= n < value), reverse=True),
            sorted(n for n in near if n > value),
        ):
            points = ({**example, name: number} for number in side)
            if point := next((point for point in points if truth(expr, point) is False), None):
                yield point
