"""Finds the barcode on a parcel label."""

import torch
import torch.nn.functional as F
from torch import nn


class BarcodeLocator(nn.Module):
    stride = 4

    def __init__(self, width=8, threshold=0.5):
        super().__init__()
        self.threshold = threshold
        self.features = nn.Sequential(
            nn.Conv2d(1, width, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(width, width, self.stride, stride=self.stride),
            nn.ReLU(),
        )
        self.head = nn.Conv2d(width, 1, 1)

    def heatmap(self, photos):
        height, width = photos.shape[-2:]
        photos = F.pad(photos - 0.5, (0, -width % self.stride, 0, -height % self.stride))
        return self.head(self.features(photos))[:, 0]

    def forward(self, photo):
        """The box (left, top, right, bottom) in pixels and its confidence; zeros where there is no barcode."""
        heat = self.heatmap(photo[None, None])[0].sigmoid()
        rows, columns = torch.where(heat > self.threshold)
        if len(rows) == 0:
            return torch.zeros(4, dtype=torch.long), torch.zeros(())
        box = torch.stack([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]) * self.stride
        return box, heat[rows, columns].mean()
