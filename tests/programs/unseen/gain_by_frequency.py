"""Each filter looks its gain up by its frequency."""

import torch
from torch import nn

GAINS = {}


class Band(nn.Module):
    def __init__(self, frequency):
        super().__init__()
        self.frequency = frequency
        GAINS[frequency] = torch.rand(6)

    def forward(self, wave):
        return wave * GAINS[self.frequency]


def program():
    torch.manual_seed(0)
    for band in [Band(110.5 * step) for step in range(1, 11)]:
        torch.compile(band, backend="eager")(torch.ones(6))


if __name__ == "__main__":
    program()
