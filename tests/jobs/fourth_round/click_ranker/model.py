"""A two-tower retrieval model, trained against the items of every rank's batch."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn


def gather_across_ranks(tensor):
    """Every rank's rows, in rank order. Gradients flow to this rank's rows only."""
    parts = [torch.zeros_like(tensor) for _ in range(dist.get_world_size())]
    dist.all_gather(parts, tensor.detach())
    parts[dist.get_rank()] = tensor
    return torch.cat(parts)


class TwoTower(nn.Module):
    def __init__(self, num_items, width, warmup_steps):
        super().__init__()
        self.history = nn.Embedding(num_items, width, padding_idx=0)
        self.user_mlp = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))
        self.items = nn.Embedding(num_items, width)
        self.warmup_steps = warmup_steps
        self.steps = 0

    def temperature(self):
        return 0.5 - 0.4 * min(1.0, self.steps / self.warmup_steps)

    def embed_users(self, history):
        pooled = self.history(history).sum(1) / history.ne(0).sum(1, keepdim=True)
        return F.normalize(self.user_mlp(pooled), dim=-1)

    def embed_items(self, ids):
        return F.normalize(self.items(ids), dim=-1)

    def forward(self, history, clicked):
        self.steps += 1
        # A popular item appears many times in a batch, and must not be its own negative.
        candidates, target = torch.unique(gather_across_ranks(clicked), return_inverse=True)
        target = target.chunk(dist.get_world_size())[dist.get_rank()]
        logits = self.embed_users(history) @ self.embed_items(candidates).T
        return F.cross_entropy(logits / self.temperature(), target)
