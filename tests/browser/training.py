"""A training step, and a choice between two branches."""

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(8, 16), nn.Linear(16, 4)
        self.norm, self.drop = nn.LayerNorm(16), nn.Dropout(0.1)

    def forward(self, x):
        hidden = self.first(x)
        hidden = self.drop(self.norm(hidden.relu()))
        return self.last(hidden)


def choose(x, weight):
    def up(x):
        return (x @ weight).sin()

    def down(x):
        return (x @ weight).cos()

    return torch.cond(x.sum() > 0, up, down, (x,))


def program():
    torch.compile(Net())(torch.randn(2, 5, 8)).sum().backward()
    torch.compile(choose)(torch.randn(5, 8), torch.randn(8, 8))


if __name__ == "__main__":
    program()
