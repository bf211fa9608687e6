"""Trains a colour filter against a half-size copy of its input."""

import torch
import torch.nn.functional as F
from torch import nn


class Thumbnailer(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(3, 1, 1))
        self.offset = nn.Parameter(torch.zeros(3, 1, 1))

    def shrink(self, images):
        height, width = images.shape[-2:]
        return F.interpolate(
            images,
            size=(height // 2, width // 2),
            mode="bicubic",
            antialias=True,
        )

    def forward(self, images):
        graded = images * self.gain + self.offset
        padded = F.pad(graded, (1, 1, 1, 1))
        small = self.shrink(padded.tanh())
        return small.clamp(-1, 1)


def program():
    torch.manual_seed(0)
    compiled = torch.compile(Thumbnailer())
    for batch, side in ((2, 8), (2, 8), (2, 12)):
        compiled(torch.randn(batch, 3, side, side)).square().mean().backward()


if __name__ == "__main__":
    program()
