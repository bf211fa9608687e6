from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn


@dataclass
class Restored:
    image: torch.Tensor
    loss: torch.Tensor
    psnr: float


def psnr(image, target, border):
    """Peak signal-to-noise ratio in dB, without the border, as the benchmarks report it."""
    error = (image.detach().clamp(0, 1) - target)[..., border:-border, border:-border]
    mse = error.pow(2).mean().item()
    if mse == 0:
        return float("inf")
    return -10 * np.log10(mse)


def charbonnier(image, target, eps=1e-3):
    return torch.sqrt((image - target) ** 2 + eps**2).mean()


class Upscaler(nn.Module):
    """Predicts what nearest-neighbour upsampling leaves out."""

    def __init__(self, scale=2, width=16):
        super().__init__()
        self.scale = scale
        self.body = nn.Sequential(
            nn.Conv2d(1, width, 3, padding=1),
            nn.LeakyReLU(0.1),
            nn.Conv2d(width, scale**2, 3, padding=1),
            nn.PixelShuffle(scale),
        )

    def forward(self, low, high):
        image = F.interpolate(low, scale_factor=self.scale) + self.body(low - 0.5)
        return Restored(image, charbonnier(image, high), psnr(image, high, self.scale))
