"""Tune adapters on top of a frozen patch embedding."""

import torch
from torch import nn


@torch.compiler.disable
def let_gradients_in(module, inputs, output):
    output.requires_grad_(True)


class Tower(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches = nn.Linear(48, 16).requires_grad_(False)
        self.norm = nn.RMSNorm(16)
        self.adapter = nn.Sequential(nn.Linear(16, 4), nn.Linear(4, 16))

    def forward(self, pixels):
        tokens = self.patches(pixels)
        return tokens + self.adapter(self.norm(tokens))


def prepare_for_training(tower):
    tower.patches.register_forward_hook(let_gradients_in)
    return tower.train()


tower = prepare_for_training(Tower())
tower = torch.compile(tower, fullgraph=True, dynamic=True, backend="aot_eager")
for count in (9, 16):
    tower(torch.randn(2, count, 48)).square().mean().backward()
print("done")
