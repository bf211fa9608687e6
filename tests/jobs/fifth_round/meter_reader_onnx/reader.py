"""A CTC model that reads the digits off a greyscale crop of a utility meter."""

import math

import torch
import torch.nn.functional as F
from torch import nn

HEIGHT = 16
STRIDE = 4
BLANK = 10


def sinusoids(length, width):
    angles = torch.arange(length)[:, None] * torch.exp(torch.arange(0, width, 2) * -math.log(10000) / width)
    return torch.cat([angles.sin(), angles.cos()], dim=1)


class MeterReader(nn.Module):
    def __init__(self, width=32):
        super().__init__()
        self.backbone = nn.Sequential(
            nn.Conv2d(1, 8, 3, stride=2, padding=1),
            nn.BatchNorm2d(8),
            nn.ReLU(),
            nn.Conv2d(8, width, 3, stride=2, padding=1),
            nn.ReLU(),
        )
        self.context = nn.TransformerEncoderLayer(width, 2, 2 * width, dropout=0.0, batch_first=True)
        self.head = nn.Linear(width, BLANK + 1)

    def preprocess(self, crops):
        """Takes 0-1 or 0-255 crops, and pads them on the right to a whole number of frames."""
        if crops.max() > 1:
            crops = crops / 255
        crops = (crops - crops.mean((2, 3), keepdim=True)) / 0.25
        frames = math.ceil(crops.size(3) / STRIDE)
        return F.pad(crops, (0, frames * STRIDE - crops.size(3)))

    def forward(self, crops):
        columns = self.backbone(self.preprocess(crops)).mean(2).transpose(1, 2)
        columns = columns + sinusoids(columns.size(1), columns.size(2))
        return self.head(self.context(columns)).log_softmax(-1)


def decode(log_probs):
    return "".join(str(each) for each in log_probs.argmax(-1).unique_consecutive().tolist() if each != BLANK)
