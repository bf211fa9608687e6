"""Documents are packed into rows of one size, and the collator also passes the longest length."""

import torch
from torch import nn


class PackedEncoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(8, 8)
        self.register_buffer("angles", torch.outer(torch.arange(64.0), torch.linspace(0.01, 1, 8)))

    def forward(self, hidden, positions, longest):
        table = self.angles[:longest].cos()
        return self.project(hidden) * table[positions]


def collate(lengths):
    positions = torch.cat([torch.arange(length) for length in lengths])
    longest = torch.tensor(lengths).max().item()
    return torch.randn(len(positions), 8), positions, longest


def program():
    torch.manual_seed(0)
    model = torch.compile(PackedEncoder(), dynamic=False, fullgraph=True, backend="eager")
    for first in (40, 35, 51, 44, 60, 38):
        loss = model(*collate([first, 64 - first])).square().mean()
        loss.backward()
        print(loss.item())


if __name__ == "__main__":
    program()
