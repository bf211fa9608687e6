"""Gives a half-precision reading to a single-precision layer, which eager mode refuses."""

import torch
from torch import nn


class Meter(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Linear(1, 1)

    def forward(self, reading):
        return self.scale(reading)


def program():
    torch.manual_seed(0)
    torch.compile(Meter())(torch.ones(1, 1, dtype=torch.float16))
    print("DIFFERS: eager mode raises here")


if __name__ == "__main__":
    program()
