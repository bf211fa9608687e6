"""Portrait matting: a coarse matte at half size, refined where it is unsure."""

import torch
import torch.nn.functional as F
from torch import nn


class Matting(nn.Module):
    def __init__(self, width=8, unsure=(0.4, 0.6)):
        super().__init__()
        self.unsure = unsure
        self.coarse = nn.Sequential(
            nn.Conv2d(3, width, 3, stride=2, padding=1),
            nn.BatchNorm2d(width),
            nn.ReLU(),
            nn.Conv2d(width, 1, 3, padding=1),
        )
        self.refine = nn.Sequential(nn.Linear(4, width), nn.ReLU(), nn.Linear(width, 1))

    def forward(self, image):
        if image.max() > 1:
            image = image / 255
        logits = self.coarse(4 * (image - 0.5))
        alpha = F.interpolate(logits, size=image.shape[-2:], mode="bilinear", align_corners=False).sigmoid()[:, 0]
        low, high = self.unsure
        edge = (alpha > low) & (alpha < high)
        if edge.any():
            pixels = torch.cat([image.permute(0, 2, 3, 1)[edge], alpha[edge][:, None]], 1)
            alpha = alpha.clone()
            alpha[edge] = (alpha[edge] + 0.2 * self.refine(pixels)[:, 0].tanh()).clamp(0, 1)
        return alpha
