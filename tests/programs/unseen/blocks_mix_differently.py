"""Blocks of one class hold mixers of three classes."""

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, mixer):
        super().__init__()
        self.mixer = mixer

    def forward(self, hidden):
        print("mixing", end="")
        return hidden + self.mixer(hidden)


def program():
    torch.manual_seed(0)
    model = nn.Sequential(Block(nn.Linear(3, 3)), Block(nn.LayerNorm(3)), Block(nn.Softmax(-1)))
    torch.compile(model, backend="eager")(torch.ones(2, 3))


if __name__ == "__main__":
    program()
