"""Exports a model of a sparse input with any number of rows."""

import torch
from torch import nn


class Bag(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(torch.ones(4, 2))

    def forward(self, links):
        return torch.sparse.mm(links, self.table)


def program():
    torch.manual_seed(0)
    links = torch.eye(3, 4).to_sparse()
    torch.export.export(Bag(), (links,), dynamic_shapes=({0: torch.export.Dim("rows")},))


if __name__ == "__main__":
    program()
