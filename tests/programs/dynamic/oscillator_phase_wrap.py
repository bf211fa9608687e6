"""Mixes blocks of audio with a tone and returns the tone's phase for the next block."""

import torch
from torch import nn


class Mixer(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("levels", torch.tensor([[0.8], [0.6]]))

    def tone(self, phase, length):
        cycles = phase + torch.arange(length) * 0.0375
        return torch.sin(6.2831853 * cycles)

    def forward(self, block, phase):
        length = block.size(1)
        mixed = block * self.levels + self.tone(phase, length)
        print("mixed a block")
        loudness = mixed.abs().sum(dim=1) / mixed.size(1)
        turned = (mixed.size(1) * 0.0375) % 2.0
        limited = mixed / loudness.clamp(min=1.0)[:, None]
        following = phase + turned
        return limited, following.frac()


def program():
    torch.manual_seed(0)
    compiled = torch.compile(Mixer())
    phase = torch.zeros(1)
    for length in (32, 32, 20):
        _, phase = compiled(torch.randn(2, length), phase)


if __name__ == "__main__":
    program()
