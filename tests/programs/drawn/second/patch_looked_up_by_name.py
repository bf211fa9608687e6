"""Each compiled block applies a weight patch, which it finds in a shared table under the weight's name."""

import torch
from torch import nn


class LatePatch:
    def __init__(self, name, table):
        self.name = name
        self.table = table

    def __call__(self, weight):
        up, down = self.table[self.name]
        return weight + up @ down


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(8, 8) / 8)
        self.patches = []

    def forward(self, hidden):
        weight = self.weight
        for patch in self.patches:
            weight = patch(weight)
        return hidden + nn.functional.linear(hidden, weight).tanh()


def program():
    torch.manual_seed(0)
    blocks = nn.Sequential(*[Block() for _ in range(12)])
    table = {}
    for index, block in enumerate(blocks):
        name = f"blocks.{index}.weight"
        table[name] = (torch.randn(8, 2), torch.randn(2, 8))
        block.patches.append(LatePatch(name, table))
        block.compile(backend="eager")
    with torch.no_grad():
        print(blocks(torch.randn(2, 8)).sum())


if __name__ == "__main__":
    program()
