"""A router adds its scores to a buffer without detaching them."""

import torch
from torch import nn


class Router(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = nn.Linear(4, 3)
        self.register_buffer("load", torch.zeros(3))

    def forward(self, tokens):
        scores = self.gate(tokens).softmax(-1)
        self.load.add_(scores.sum(0))
        return scores


def program():
    torch.manual_seed(0)
    compiled = torch.compile(Router(), backend="aot_eager")
    for _ in range(2):
        compiled(torch.randn(5, 4)).square().sum().backward()


if __name__ == "__main__":
    program()
