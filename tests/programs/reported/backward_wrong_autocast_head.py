"""Trains under half-precision autocast with a scaled loss, keeping the last layer in full precision."""

import torch
from torch import nn


class Scorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(8, 2, bias=False)

    def forward(self, features):
        spikes = features > 0
        with torch.autocast("cpu", enabled=False):
            return self.head(spikes.float())


def program():
    torch.manual_seed(0)
    model = Scorer()
    compiled = torch.compile(model, dynamic=True)
    for batch in (16, 64, 512):
        model.zero_grad()
        with torch.autocast("cpu", dtype=torch.float16):
            scores = compiled(torch.randn(batch, 8))
        (scores.sum() * 1024).backward()
        print(model.head.weight.grad.max())


if __name__ == "__main__":
    program()
