"""Makes its weight when it first sees a signal."""

import torch
from torch import nn


class Gain(nn.Module):
    def forward(self, signal):
        signal = signal - signal.mean()
        self.gain = nn.Parameter(torch.ones(signal.size(1)))
        return signal * self.gain


def program():
    torch.manual_seed(0)
    torch.compile(Gain(), backend="eager")(torch.randn(2, 5))


if __name__ == "__main__":
    program()
