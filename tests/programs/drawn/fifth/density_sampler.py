"""Draw samples from a small normalising flow."""

import torch
from torch import nn


class Coupling(nn.Module):
    def __init__(self):
        super().__init__()
        self.shift = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 2))

    def forward(self, data):
        kept, moved = data.chunk(2, dim=1)
        return torch.cat([kept, moved + self.shift(kept)], dim=1)

    def to_data(self, noise):
        kept, moved = noise.chunk(2, dim=1)
        return torch.cat([kept, moved - self.shift(kept)], dim=1)


flow = torch.compile(Coupling().eval())
with torch.no_grad():
    for _ in range(3):
        samples = flow.to_data(torch.randn(64, 4))
print(samples.shape)
