"""An attention policy that picks a van's next stop. Stop 0 is the depot."""

import math

import torch
from torch import nn


class NextStop(nn.Module):
    def __init__(self, width=16, neighbours=8, clip=10.0):
        super().__init__()
        self.neighbours = neighbours
        self.clip = clip
        self.embed = nn.Linear(3, width)
        self.attention = nn.MultiheadAttention(width, 2, batch_first=True)
        self.norm = nn.LayerNorm(width)
        self.query = nn.Linear(2 * width + 1, width)

    def encode(self, places, demands, distances):
        stops = self.embed(torch.cat([places, demands[..., None]], dim=-1))
        nearest = distances.topk(min(self.neighbours, places.size(1)), largest=False).indices
        far = torch.ones_like(distances, dtype=torch.bool).scatter(2, nearest, False)
        mask = far.repeat_interleave(self.attention.num_heads, dim=0)
        return self.norm(stops + self.attention(stops, stops, stops, attn_mask=mask, need_weights=False)[0])

    def forward(self, places, demands, served, position, room):
        vans = torch.arange(len(places))
        distances = torch.cdist(places, places)
        stops = self.encode(places, demands, distances)
        query = self.query(torch.cat([stops.mean(1), stops[vans, position], room[:, None]], dim=-1))
        affinity = torch.einsum("bd,bnd->bn", query, stops) / math.sqrt(stops.size(-1))
        scores = self.clip * (0.1 * affinity.tanh() - distances[vans, position])

        closed = served | (demands > room[:, None])
        closed[:, 0] = (position == 0) & ~served[:, 1:].all(1)
        assert not closed.all(1).any(), "a van has nowhere to go"
        return scores.masked_fill(closed, -math.inf).log_softmax(-1)
