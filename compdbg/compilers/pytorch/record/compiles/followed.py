"""Tells when a pass has changed the graph that a compile is working on."""

import itertools
import operator
import weakref
from typing import Any

import torch

_PARTS = operator.attrgetter("target", "_args", "_kwargs")


class Followed:
    """A graph module with its subgraphs, which Inductor's passes change in place."""

    def __init__(self, module: Any) -> None:
        self.module = weakref.ref(module)
        self._seen = self._state()

    def holds(self, owner: Any) -> bool:
        """Passes also run on graphs that are no part of the program, such as a pattern's replacement."""
        return any(each is getattr(owner, "graph", owner) for each in self._graphs())

    def has_changed(self) -> bool:
        """Since this was last asked."""
        before, self._seen = self._seen, self._state()
        return before != self._seen

    def _graphs(self) -> list[Any]:
        module = self.module()
        return [each.graph for each in (module.modules() if module else ()) if isinstance(each, torch.fx.GraphModule)]

    def _state(self) -> list[int]:
        # By identity: `==` on a SymInt among a node's arguments would add a guard.
        nodes = [node for graph in self._graphs() for node in graph.nodes]
        return list(map(id, itertools.chain(nodes, *map(_PARTS, nodes))))
