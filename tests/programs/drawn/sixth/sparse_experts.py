"""Run a feed-forward layer that sends each token to two of four experts."""

import torch
from torch import nn


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = nn.Linear(16, 4)
        self.experts = nn.ModuleList(nn.Linear(16, 16) for _ in range(4))

    def forward(self, tokens):
        shares, chosen = self.gate(tokens).softmax(dim=-1).topk(2)
        mixed = torch.zeros_like(tokens)
        for number, expert in enumerate(self.experts):
            rows, slots = torch.where(chosen == number)
            mixed.index_add_(0, rows, expert(tokens[rows]) * shares[rows, slots, None])
        return mixed


torch.manual_seed(0)
layer = torch.compile(Experts().eval(), backend="aot_eager")
with torch.no_grad():
    for _ in range(3):
        print(layer(torch.randn(24, 16)).shape)
