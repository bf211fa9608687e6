"""Keeps enough of an FX graph to build it again. Passes change the graph itself, and its module holds the weights."""

from dataclasses import dataclass
from typing import Any

import torch

_META = ("val", "example_value", "stack_trace")


@dataclass(frozen=True)
class _Use:
    name: str


class Skeleton:
    def __init__(self, graph: Any) -> None:
        self._nodes: list[tuple[Any, ...]] = [
            (
                node.op,
                node.target,
                *torch.fx.map_arg((node.args, node.kwargs), lambda used: _Use(used.name)),
                node.name,
                {key: node.meta[key] for key in _META if key in node.meta},
            )
            for node in graph.nodes
        ]

    def build(self) -> Any:
        graph, made = torch.fx.Graph(), dict[str, Any]()

        def resolve(value: Any) -> Any:
            return made[value.name] if isinstance(value, _Use) else value

        for op, target, args, kwargs, name, meta in self._nodes:
            args_now, kwargs_now = torch.fx.node.map_aggregate((args, kwargs), resolve)
            made[name] = graph.create_node(op, target, args_now, kwargs_now, name)
            made[name].meta.update(meta)
        return graph
