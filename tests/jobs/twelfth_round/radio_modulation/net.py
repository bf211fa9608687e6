import numpy as np
import torch
from torch import nn


class FrontEnd(nn.Module):
    """Turns raw I/Q bursts into gain-controlled I, Q, amplitude and phase step."""

    def __init__(self, max_offset=0.01):
        super().__init__()
        self.max_offset = max_offset
        self.clipped_bursts = 0

    def forward(self, iq):
        peak = iq.abs().amax(dim=(1, 2))
        self.clipped_bursts += int((peak >= 2.0).sum())
        signal = torch.complex(iq[:, 0], iq[:, 1])
        if self.training:
            offset = (2 * torch.rand(len(signal), 1) - 1) * self.max_offset
            angle = 2 * np.pi * offset * torch.arange(signal.size(1))
            signal = signal * torch.polar(torch.ones_like(angle), angle)
        signal = signal / signal.abs().square().mean(dim=1, keepdim=True).sqrt().clamp_min(1e-6)
        step = torch.angle(signal * signal.roll(1, dims=1).conj())
        return torch.stack([signal.real, signal.imag, signal.abs(), torch.cos(2 * step)], dim=1)


class Block(nn.Module):
    def __init__(self, width, skip_rate):
        super().__init__()
        self.skip_rate = skip_rate
        self.body = nn.Sequential(nn.Conv1d(width, width, 3, padding=1), nn.GroupNorm(4, width), nn.GELU())

    def forward(self, x):
        if not self.training:
            return x + (1 - self.skip_rate) * self.body(x)
        if torch.rand(()) < self.skip_rate:
            return x
        return x + self.body(x)


class ModulationNet(nn.Module):
    def __init__(self, classes, width=16, depth=3):
        super().__init__()
        self.front = FrontEnd()
        self.stem = nn.Conv1d(4, width, 1)
        self.blocks = nn.ModuleList(Block(width, 0.1 * (i + 1)) for i in range(depth))
        self.head = nn.Linear(2 * width, classes)

    def forward(self, iq):
        x = self.stem(self.front(iq))
        for block in self.blocks:
            x = block(x)
        return self.head(torch.cat([x.mean(dim=2), x.std(dim=2)], dim=1))
