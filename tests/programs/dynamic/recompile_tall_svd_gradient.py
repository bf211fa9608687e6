"""Trains a feature scale to spread the leading directions of a batch."""

import torch
from torch import nn


class Spread(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(()))

    def directions(self, matrix):
        left, values, _ = torch.linalg.svd(matrix, full_matrices=False)
        return left.abs(), values

    def forward(self, features):
        active = (features * self.scale).tanh()
        loadings, values = self.directions(active)
        weighted = loadings * values
        return weighted.amax(dim=0)


def program():
    torch.manual_seed(0)
    compiled = torch.compile(Spread(), dynamic=True)
    for rows, columns in ((4, 9), (5, 8), (11, 6)):
        compiled(torch.randn(rows, columns)).sum().backward()


if __name__ == "__main__":
    program()
