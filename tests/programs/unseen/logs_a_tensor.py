"""Keeps a description of its last activation."""

import torch
from torch import nn


class Described(nn.Module):
    def forward(self, hidden):
        hidden = hidden.relu()
        self.last = repr(hidden)
        return hidden + 1


def program():
    torch.manual_seed(0)
    torch.compile(Described(), backend="eager")(torch.ones(3))


if __name__ == "__main__":
    program()
