import math
from dataclasses import dataclass

import torch
from torch import nn


@dataclass
class Speech:
    mel: torch.Tensor
    durations: torch.Tensor


class Positions(nn.Module):
    def __init__(self, width, length=64):
        super().__init__()
        self.width = width
        self.table = self.sinusoids(length)

    def sinusoids(self, length):
        rates = torch.exp(torch.arange(0, self.width, 2) * -math.log(10000.0) / self.width)
        angles = torch.arange(length)[:, None] * rates
        return torch.cat([angles.sin(), angles.cos()], dim=1)

    def forward(self, x):
        if x.size(0) > self.table.size(0):
            self.table = self.sinusoids(x.size(0))
        return x + self.table[: x.size(0)]


class AcousticModel(nn.Module):
    """Maps the phonemes of one announcement to mel frames, without autoregression."""

    def __init__(self, phonemes=40, width=16, mels=10, pitch_bins=8):
        super().__init__()
        self.embedding = nn.Embedding(phonemes, width)
        self.positions = Positions(width)
        self.encoder = nn.Conv1d(width, width, 3, padding=1)
        self.duration = nn.Linear(width, 1)
        self.pitch = nn.Linear(width, 1)
        self.pitch_embedding = nn.Embedding(pitch_bins, width)
        self.register_buffer("pitch_edges", torch.linspace(-1, 1, pitch_bins - 1))
        self.decoder = nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, mels))
        nn.init.constant_(self.duration.bias, 1.3)

    def regulate(self, hidden, durations):
        if durations.sum() == 0:
            durations = torch.ones_like(durations)
        frames = [row.expand(int(count), -1) for row, count in zip(hidden, durations, strict=True)]
        return torch.cat(frames), durations

    def forward(self, phonemes, pace):
        hidden = self.positions(self.embedding(phonemes))
        hidden = hidden + self.encoder(hidden.t()).t().relu()
        durations = (self.duration(hidden).squeeze(-1).expm1() / pace).round().clamp(0, 12).long()
        hidden = hidden + self.pitch_embedding(torch.bucketize(self.pitch(hidden).squeeze(-1), self.pitch_edges))
        frames, durations = self.regulate(hidden, durations)
        return Speech(self.decoder(self.positions(frames)), durations)
