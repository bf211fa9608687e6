"""A convolutional basecaller with a CTC head."""

import torch
import torch.nn.functional as F
from torch import nn


def padding_mask(lengths):
    return torch.arange(lengths.max(), device=lengths.device)[None] >= lengths[:, None]


def normalise(signal, lengths):
    """Scale each read by its median and its median absolute deviation."""
    padding = padding_mask(lengths)
    signal = signal.masked_fill(padding, float("nan"))
    centred = signal - signal.nanmedian(1, keepdim=True).values
    spread = 1.4826 * centred.abs().nanmedian(1, keepdim=True).values
    return (centred / spread).masked_fill(padding, 0)


class Basecaller(nn.Module):
    def __init__(self, width=24, stride=2):
        super().__init__()
        self.stride = stride
        self.stem = nn.Conv1d(1, width, 5, stride, 2)
        self.block = nn.Sequential(nn.Conv1d(width, width, 7, padding=3), nn.SiLU())
        self.head = nn.Linear(width, 5)

    def forward(self, signal, lengths, bases=None):
        hidden = F.silu(self.stem(normalise(signal, lengths)[:, None]))
        hidden = hidden + self.block(hidden)
        log_probs = self.head(hidden.transpose(1, 2)).log_softmax(-1)
        frames = (lengths - 1) // self.stride + 1
        output = {"log_probs": log_probs, "frames": frames}
        if bases is not None:
            output["loss"] = F.ctc_loss(
                log_probs.transpose(0, 1), bases, frames, (bases > 0).sum(1), zero_infinity=True
            )
        return output
