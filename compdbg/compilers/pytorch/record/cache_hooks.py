"""Watches the disk caches of AOTAutograd and Inductor refuse a graph."""

import ast
import functools
import linecache
import traceback
from typing import Any

from torch.fx import Node

from compdbg.compilers.pytorch.facts import stacks
from compdbg.compilers.pytorch.facts.cache_keys import with_bypass
from compdbg.compilers.pytorch.facts.sources import places_in
from compdbg.compilers.pytorch.facts.stacks import Place
from compdbg.compilers.pytorch.internals import targets
from compdbg.compilers.pytorch.internals.hooks import After
from compdbg.compilers.pytorch.record.calls.observer import Observer
from compdbg.compilers.pytorch.record.compile_hooks import CompileHooks
from compdbg.shapes.syntax import module_in


class CacheHooks:
    def __init__(self, observer: Observer, compiles: CompileHooks) -> None:
        self._observer, self._compiles = observer, compiles

    def install(self) -> None:
        for stage, target in targets.CACHE_CHECKS.items():
            self._observer.hooks.observe(target, "why a cache is bypassed", functools.partial(self._checks, stage))

    def _checks(self, stage: str, *args: Any, **kwargs: Any) -> After | None:
        if (log := self._compiles.current) is None:
            return None

        def after(result: Any, error: BaseException | None) -> None:
            if error is not None:
                frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
                node = frames[-1].f_locals.get("node")
                source = log.copier.sources.at(_place_of(node)) if isinstance(node, Node) else None
                log.extras["bypasses"] = with_bypass(log.extras.get("bypasses", ()), stage, str(error), source)

        return after


def _place_of(node: Node) -> Place | None:
    """A node that begins a `with` block has no line, but the first op within that has."""
    if stack := node.meta.get("stack_trace"):
        return stacks.users_place(places_in(stack))
    while node.op != "output" and not node.meta.get("stack_trace"):
        node = node.next
    places = [each for each in places_in(node.meta.get("stack_trace")) if stacks.is_users(each.file)]
    return next(filter(None, map(_block_round, reversed(places))), None)


def _block_round(place: Place) -> Place | None:
    tree = module_in("".join(linecache.getlines(place.file)))
    blocks = [each for each in ast.walk(tree) if isinstance(each, ast.With)] if tree else []
    lines = [each.lineno for each in blocks if each.lineno <= place.line <= (each.end_lineno or 0)]
    return place._replace(line=max(lines)) if lines else None
