"""Reads a number plate from a crop of any width."""

import torch
import torch.nn.functional as F
from torch import nn

ALPHABET = "_ABCDEFGH0123456789"
BLANK, HEIGHT = 0, 16


class PlateReader(nn.Module):
    def __init__(self, width=16):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(1, 8, 3, padding=1),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Conv2d(8, width, (HEIGHT // 2, 3), stride=(1, 2), padding=(0, 1)),
            nn.ReLU(),
        )
        self.context = nn.Conv1d(width, width, 3, padding=1)
        self.head = nn.Linear(width, len(ALPHABET))

    def forward(self, crops):
        pixels = crops.float()
        if pixels.max() > 1:
            pixels = pixels / 255
        pixels = (pixels - pixels.mean((2, 3), keepdim=True)) / (pixels.std((2, 3), keepdim=True) + 1e-5)
        columns = self.features(pixels).squeeze(2)
        columns = columns + F.relu(self.context(columns))
        return self.head(columns.transpose(1, 2)).log_softmax(-1)


class WithDecoding(nn.Module):
    """Adds greedy CTC decoding for one crop, so that the camera's firmware only looks the symbols up."""

    def __init__(self, reader):
        super().__init__()
        self.reader = reader

    def forward(self, crop):
        scores, path = self.reader(crop)[0].max(-1)
        symbols = torch.unique_consecutive(path)
        return symbols[symbols != BLANK], scores.mean().exp()
