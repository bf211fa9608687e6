"""A relational graph network that scores links between suppliers, parts and plants."""

import torch
import torch.nn.functional as F
from torch import nn


class RelationalConv(nn.Module):
    def __init__(self, width, relations):
        super().__init__()
        self.own = nn.Linear(width, width)
        self.by_relation = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(relations))

    def forward(self, nodes, edges):
        source, relation, target = edges.unbind(1)
        received = torch.zeros_like(nodes)
        for kind, linear in enumerate(self.by_relation):
            chosen = relation == kind
            received = received.index_add(0, target[chosen], linear(nodes[source[chosen]]))
        degree = torch.bincount(target, minlength=len(nodes)).clamp(min=1)
        return self.own(nodes) + received / degree[:, None]


class LinkPredictor(nn.Module):
    def __init__(self, entities, relations, width=16):
        super().__init__()
        self.entities = nn.Embedding(entities, width)
        self.relations = nn.Embedding(relations, width)
        self.conv = RelationalConv(width, relations)

    def forward(self, edges, queries):
        """Score every entity as the tail of each (head, relation) query."""
        nodes = F.gelu(self.conv(self.entities.weight, edges))
        return (nodes[queries[:, 0]] * self.relations(queries[:, 1])) @ nodes.T
