"""A two-tower retrieval model, trained with in-batch negatives."""

import logging

import torch
import torch.nn.functional as F
from torch import nn

log = logging.getLogger(__name__)


class TwoTower(nn.Module):
    def __init__(self, items, width, warmup):
        super().__init__()
        self.history = nn.Embedding(items, width, padding_idx=0)
        self.user = nn.Sequential(nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width))
        self.item = nn.Embedding(items, width)
        self.warmup = warmup
        self.steps = 0

    def temperature(self):
        """Falls from 0.5 to 0.1 over the warm-up."""
        return 0.5 - 0.4 * min(self.steps / self.warmup, 1.0)

    def forward(self, history, target):
        seen = (history != 0).sum(1, keepdim=True)
        users = F.normalize(self.user(self.history(history).sum(1) / seen), dim=-1)
        items = F.normalize(self.item(target), dim=-1)
        logits = users @ items.T / self.temperature()
        labels = torch.arange(len(target), device=target.device)
        repeats = (target[:, None] == target[None]) & (labels[:, None] != labels[None])
        logits = logits.masked_fill(repeats, -1e4)
        if self.training:
            self.steps += 1
            if self.steps % 5 == 0:
                log.info("step %d: positive logit %.3f", self.steps, logits.diagonal().mean().item())
        return F.cross_entropy(logits, labels), (logits.argmax(1) == labels).sum()
