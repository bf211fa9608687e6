"""Export the last stage of a detector for street scenes."""

import torch
from torch import nn


class Rectangles:
    def __init__(self, corners):
        self.corners = corners

    def clipped(self, height, width):
        assert torch.isfinite(self.corners).all(), "a corner is not a number"
        limits = self.corners.new_tensor([width, height, width, height])
        return Rectangles(torch.minimum(self.corners.clamp(min=0), limits))


class BoxHead(nn.Module):
    def __init__(self):
        super().__init__()
        self.regress = nn.Linear(16, 4)
        self.score = nn.Linear(16, 1)

    def forward(self, regions):
        found = Rectangles(self.regress(regions).exp() * 100).clipped(480, 640)
        return found.corners, self.score(regions).sigmoid()


head = BoxHead().eval()
regions = torch.randn(12, 16)
print(head(regions)[0].shape)
program = torch.export.export(head, (regions,))
print(program.module()(regions)[0].shape)
