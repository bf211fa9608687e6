"""Removes the loudspeaker's echo from a microphone signal."""

import torch
import torch.nn.functional as F
from torch import nn


class EchoCanceller(nn.Module):
    def __init__(self, frame=32, width=48, max_delay=64):
        super().__init__()
        self.frame = frame
        self.max_delay = max_delay
        self.encoder = nn.Conv1d(2, width, frame, stride=frame // 2, bias=False)
        self.gate = nn.Sequential(nn.Conv1d(width, width, 3, padding=1), nn.PReLU(), nn.Conv1d(width, width, 1))
        self.decoder = nn.ConvTranspose1d(width, 1, frame, stride=frame // 2, bias=False)

    def align(self, microphone, far_end):
        """The far-end signal, delayed to where it matches the microphone best."""
        correlation = F.conv1d(F.pad(microphone, (0, self.max_delay))[None, None], far_end[None, None])
        delay = int(correlation.abs().argmax())
        return torch.cat([far_end.new_zeros(delay), far_end[: len(far_end) - delay]]), delay

    def forward(self, microphone, far_end):
        samples = len(microphone)
        reference, delay = self.align(microphone, far_end)
        signals = F.pad(torch.stack([microphone, reference]), (0, self.frame))
        frames = self.encoder(signals[None])
        echo = self.decoder(frames * self.gate(frames).sigmoid())[0, 0, :samples]
        cleaned = microphone - echo
        peak = cleaned.abs().max()
        if peak > 1:
            cleaned = cleaned / peak
        return cleaned, delay
