"""Run two sampling steps of a convolutional denoiser."""

import itertools

import torch
from torch import nn


class Stage(nn.Module):
    def __init__(self, incoming, outgoing):
        super().__init__()
        self.norm = nn.GroupNorm(2, incoming)
        self.conv = nn.Conv2d(incoming, outgoing, 3, padding=1)

    def forward(self, latent):
        return self.conv(nn.functional.silu(self.norm(latent)))


widths = [4, 8, 12, 16, 20, 24, 28, 22, 18, 14, 10, 4]
stages = nn.Sequential(*(Stage(a, b) for a, b in itertools.pairwise(widths)))
for stage in stages:
    stage.compile(backend="eager")

image = torch.randn(2, 4, 8, 8)
with torch.no_grad():
    for _ in range(2):
        image = image - 0.1 * stages(image)
print(image.shape)
