"""Export a one-stage detector that also knows how to compute its loss."""

import torch
from torch import nn


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Conv2d(3, 5, 3, stride=4)

    def forward(self, images, targets=None):
        for image in images:
            if image.dim() != 3:
                raise ValueError(f"an image has three axes, not {image.shape}")
        cells = self.body(torch.stack(images)).flatten(2)
        if targets is not None:
            return (cells - targets).abs().mean()
        return cells[:, :4], cells[:, 4].sigmoid()


detector = Detector().eval()
picture = torch.rand(3, 32, 32)
print(detector([picture])[0].shape)
torch.export.export(detector, (picture,), strict=True)
