"""A keyword spotter over padded clips of filterbank frames."""

import torch
import torch.nn.functional as F
from torch import nn

BANDS, KEYWORDS = 12, 4


def padding_mask(lengths):
    longest = int(lengths.max())
    return torch.arange(longest, device=lengths.device)[None] >= lengths[:, None]


class Spotter(nn.Module):
    def __init__(self, width=24):
        super().__init__()
        self.front = nn.Conv1d(BANDS, width, 3, padding=1)
        self.norm = nn.LayerNorm(width)
        self.score = nn.Linear(width, 1)
        self.head = nn.Linear(width, KEYWORDS)

    def forward(self, frames, lengths):
        padding = padding_mask(lengths)
        means = torch.stack([clip[:length].mean(0) for clip, length in zip(frames, lengths, strict=False)])
        frames = (frames - means[:, None]).masked_fill(padding[..., None], 0.0)
        hidden = self.norm(F.silu(self.front(frames.transpose(1, 2))).transpose(1, 2))
        weights = self.score(hidden).squeeze(-1).masked_fill(padding, float("-inf")).softmax(-1)
        return self.head((weights[..., None] * hidden).sum(1))
