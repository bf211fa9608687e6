"""Scales an embedding table, reads it densely during a warm-up, and sparsely afterwards."""

import torch
import torch.nn.functional as F
from torch import nn


class Table(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(20, 4))

    def forward(self, temperature):
        return self.weight * temperature


def program():
    torch.manual_seed(0)
    compiled = torch.compile(Table())
    for step in range(4):
        table = compiled(torch.tensor(0.5))
        F.embedding(torch.tensor([1, 3, 3]), table, sparse=step >= 2).sum().backward()


if __name__ == "__main__":
    program()
