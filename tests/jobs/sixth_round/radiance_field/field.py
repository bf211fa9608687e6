import math

import torch
import torch.nn.functional as F
from torch import nn


class CoarseToFineEncoding(nn.Module):
    """Fourier features whose higher bands fade in as training goes on."""

    def __init__(self, bands=4):
        super().__init__()
        self.bands = bands
        self.progress = 0.0
        self.out_features = 3 + 6 * bands

    def forward(self, points):
        features = [points]
        for band in range(self.bands):
            opened = min(max(self.progress * self.bands - band, 0.0), 1.0)
            weight = (1 - math.cos(math.pi * opened)) / 2
            features += [weight * torch.sin(2**band * points), weight * torch.cos(2**band * points)]
        return torch.cat(features, dim=-1)


class RadianceField(nn.Module):
    def __init__(self, width=32):
        super().__init__()
        self.encoding = CoarseToFineEncoding()
        self.mlp = nn.Sequential(nn.Linear(self.encoding.out_features, width), nn.SiLU(), nn.Linear(width, 4))

    def forward(self, points):
        raw = self.mlp(self.encoding(points))
        return torch.sigmoid(raw[..., :3]), F.softplus(raw[..., 3])


def render(field, origins, directions, near=1.0, far=3.0, samples=16):
    """The colour of each ray, in front of a white background."""
    depths = torch.linspace(near, far, samples)
    colour, density = field(origins[:, None] + depths[:, None] * directions[:, None])
    thickness = density * (far - near) / (samples - 1)
    weights = torch.exp(thickness - thickness.cumsum(dim=1)) * (1 - torch.exp(-thickness))
    return (weights[..., None] * colour).sum(dim=1) + 1 - weights.sum(dim=1, keepdim=True)
