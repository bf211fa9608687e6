"""Apply a style adapter to the layers of a small video model."""

import torch
from torch import nn


class Restyle:
    def __init__(self, name, deltas):
        self.name = name
        self.deltas = deltas

    def __call__(self, weight):
        down, up = self.deltas[self.name]
        return weight + 0.5 * (up @ down)


class Projection(nn.Linear):
    def forward(self, frames):
        return nn.functional.linear(frames, self.restyle(self.weight), self.bias).tanh()


layers = nn.Sequential(*(Projection(8, 8) for _ in range(12)))
deltas = {}
for index, layer in enumerate(layers):
    name = f"video.layer{index}.weight"
    deltas[name] = (torch.randn(2, 8), torch.randn(8, 2))
    layer.restyle = Restyle(name, deltas)
    layer.compile(backend="eager")

with torch.no_grad():
    print(layers(torch.randn(5, 8)).shape)
