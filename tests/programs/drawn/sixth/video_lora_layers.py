"""Run the patched linear layers of a video model, each compiled on its own."""

import itertools

import torch
from torch import nn


class PatchedLinear(nn.Linear):
    strength = 1.0

    def forward(self, tokens):
        weight = self.weight.to(tokens.dtype) * self.strength
        return nn.functional.linear(tokens, weight, self.bias)


widths = [16, 40, 108, 48, 120, 32, 96, 24, 72, 56, 64, 16]
layers = nn.Sequential(*(PatchedLinear(a, b) for a, b in itertools.pairwise(widths)))
for layer in layers:
    layer.compile(dynamic=True, backend="eager")

latents = torch.randn(2, 20, 16)
with torch.no_grad():
    for _ in range(3):
        latents = latents - 0.1 * layers(latents)
print(latents.shape)
