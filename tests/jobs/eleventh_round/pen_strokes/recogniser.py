"""Recognise a hand-drawn shape from pen samples of (x, y, pen down)."""

import torch
import torch.nn.functional as F
from torch import nn


class InkFeatures(nn.Module):
    def forward(self, ink):
        points, down = ink[..., :2], ink[..., 2:]
        points = points - points.amin(1, keepdim=True)
        points = points / points.amax((1, 2), keepdim=True).clamp(min=1e-3)
        moves = torch.diff(points, dim=1, prepend=points[:, :1])
        return torch.cat([points, F.normalize(moves, dim=-1), down], -1)


class ShapeRecogniser(nn.Module):
    def __init__(self, shapes=6, width=16, max_points=128):
        super().__init__()
        self.max_points = max_points
        self.features = InkFeatures()
        self.project = nn.Linear(5, width)
        self.positions = nn.Parameter(0.1 * torch.randn(max_points, width))
        self.encoder = nn.TransformerEncoderLayer(width, 2, 32, batch_first=True)
        self.head = nn.Linear(width, shapes)

    def forward(self, ink):
        count = ink.shape[1]
        if count > self.max_points:
            # Thin a slow drawing out evenly, so that it fits the position table.
            ink = ink[:, torch.arange(self.max_points) * count // self.max_points]
        hidden = self.project(self.features(ink)) + self.positions[: ink.shape[1]]
        return self.head(self.encoder(hidden).mean(1)).softmax(-1)
