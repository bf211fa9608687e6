"""Denoise one strip of an image, as each device of a patch-parallel sampler does."""

import torch
from torch import nn


class StripDenoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(4, 8, 3, padding=1)
        self.head = nn.Conv2d(8, 4, 3, padding=1)
        self.gains = [1.0, 0.8, 0.6, 0.4]

    def forward(self, strip, timestep):
        features = self.stem(strip).relu()
        stage = timestep.item() // 250
        return self.head(features) * self.gains[stage]


unet = torch.compile(StripDenoiser().eval(), backend="aot_eager")
strip = torch.randn(1, 4, 8, 32)
with torch.no_grad():
    for timestep in torch.tensor([990, 900, 810]):
        strip = strip - 0.1 * unet(strip, timestep)
print(strip.shape)
