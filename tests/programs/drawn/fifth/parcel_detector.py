"""Export a detector of parcels on a conveyor belt."""

import torch
from torch import nn


def separate_classes(boxes, classes):
    if boxes.numel() == 0:
        return boxes
    return boxes + classes[:, None] * (boxes.max() + 1)


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(12, 7)

    def forward(self, regions):
        boxes, logits = self.head(regions).split([4, 3], dim=1)
        confidence, classes = logits.softmax(1).max(1)
        likely = torch.where(confidence > 0.4)[0]
        return separate_classes(boxes[likely], classes[likely])


torch.manual_seed(0)
detector = Detector().eval()
regions = torch.randn(20, 12)
print(detector(regions).shape)
program = torch.export.export(detector, (regions,))
print(len(program.graph.nodes))
