"""Classifies sentences of any length with a small pooled network."""

import torch
import torch.nn.functional as F
from torch import nn


class Stage(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = nn.Linear(6, 6)

    def forward(self, tokens):
        gated = tokens * self.gate(tokens).sigmoid()
        channels = gated.transpose(1, 2)
        smoothed = F.avg_pool1d(channels, 3, stride=1, padding=1)
        strongest = F.max_pool1d(smoothed, 2)
        return strongest.transpose(1, 2)


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(30, 6)
        self.stage = Stage()
        self.head = nn.Linear(6, 2)

    def forward(self, batch):
        tokens = self.embed(batch["ids"])
        reduced = self.stage(tokens)
        return self.head(reduced.amax(dim=1)) * batch["weight"]


def program():
    torch.manual_seed(0)
    compiled = torch.compile(Classifier().eval())
    with torch.no_grad():
        for length in (12, 18):
            ids = torch.randint(30, (3, length))
            torch._dynamo.mark_dynamic(ids, 1)
            compiled({"ids": ids, "weight": torch.ones(3, 1)})


if __name__ == "__main__":
    program()
