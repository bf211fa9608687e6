import copy

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn


@torch.no_grad()
def gather_from_ranks(tensor):
    parts = [torch.empty_like(tensor) for _ in range(dist.get_world_size())]
    dist.all_gather(parts, tensor)
    return torch.cat(parts)


class MomentumContrast(nn.Module):
    """Contrasts two views of a spectrum against a queue of keys from earlier batches."""

    def __init__(self, bins, dim=16, queue_size=96, momentum=0.95, temperature=0.2):
        super().__init__()
        self.momentum, self.temperature = momentum, temperature
        self.encoder = nn.Sequential(nn.Linear(bins, 48), nn.GELU(), nn.Linear(48, dim))
        self.key_encoder = copy.deepcopy(self.encoder).requires_grad_(False)
        self.register_buffer("queue", F.normalize(torch.randn(queue_size, dim), dim=1))
        self.register_buffer("cursor", torch.zeros((), dtype=torch.long))

    @torch.no_grad()
    def follow_encoder(self):
        for online, key in zip(self.encoder.parameters(), self.key_encoder.parameters(), strict=True):
            key.data = key.data * self.momentum + online.data * (1 - self.momentum)

    @torch.no_grad()
    def enqueue(self, keys):
        keys = gather_from_ranks(keys)
        start = int(self.cursor)
        self.queue[start : start + len(keys)] = keys
        self.cursor.fill_((start + len(keys)) % len(self.queue))

    def forward(self, query_view, key_view):
        queries = F.normalize(self.encoder(query_view), dim=1)
        with torch.no_grad():
            self.follow_encoder()
            keys = F.normalize(self.key_encoder(key_view), dim=1)
        positive = (queries * keys).sum(1, keepdim=True)
        negative = queries @ self.queue.clone().T
        self.enqueue(keys)
        return torch.cat([positive, negative], dim=1) / self.temperature
