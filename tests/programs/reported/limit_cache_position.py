"""Decodes token by token with a cache that remembers how much of it is filled."""

import torch
from torch import nn


class Memory(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("keys", torch.zeros(16, 8))
        self.filled = 0

    def forward(self, token):
        self.keys[self.filled] = token
        self.filled += 1
        return self.keys @ token


def program():
    torch.manual_seed(0)
    compiled = torch.compile(Memory(), backend="aot_eager")
    for _ in range(12):
        print(compiled(torch.randn(8)).max())


if __name__ == "__main__":
    program()
