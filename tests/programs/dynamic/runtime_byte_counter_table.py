"""Dithers a signal with a table that an 8-bit counter steps through."""

import torch
from torch import nn


class Dither(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("table", torch.rand(256) - 0.5)

    def noise(self, length):
        counter = torch.arange(length).to(torch.uint8)
        return self.table[counter.long()]

    def forward(self, signal, channel_order):
        ordered = signal[channel_order]
        scaled = ordered.clamp(-1, 1) * 127
        dithered = scaled + self.noise(signal.size(1))
        return dithered / 127


def program():
    torch.manual_seed(0)
    compiled = torch.compile(Dither(), dynamic=True)
    for length in (100, 180, 250, 300):
        compiled(torch.randn(2, length), torch.tensor([1, 0]))


if __name__ == "__main__":
    program()
