"""Adds row and column embeddings to the patches of a feature map."""

import torch
from torch import nn


class GridPositions(nn.Module):
    def __init__(self):
        super().__init__()
        self.rows = nn.Embedding(16, 4)
        self.columns = nn.Embedding(16, 4)

    def forward(self, height, width):
        index = torch.arange(height * width)
        column = index % width
        row = torch.div(index, width, rounding_mode="trunc")
        return self.rows(row) + self.columns(column)


class Patches(nn.Module):
    def __init__(self):
        super().__init__()
        self.positions = GridPositions()
        self.norm = nn.LayerNorm(4)

    def forward(self, features):
        height, width = features.shape[-2:]
        tokens = features.flatten(2).transpose(1, 2)
        tokens = tokens + self.positions(height, width)
        return self.norm(tokens)


def program():
    torch.manual_seed(0)
    compiled = torch.compile(Patches().eval())
    with torch.no_grad():
        for height, width in ((3, 5), (6, 5), (6, 7)):
            compiled(torch.randn(2, 4, height, width))


if __name__ == "__main__":
    program()
