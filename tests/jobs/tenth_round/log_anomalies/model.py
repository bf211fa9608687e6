"""Predicts the next event of a session from the events before it."""

import torch
import torch.nn.functional as F
from torch import nn

PAD = 0


class CausalBlock(nn.Module):
    def __init__(self, width, dilation):
        super().__init__()
        self.reach = 2 * dilation
        self.conv = nn.Conv1d(width, 2 * width, 3, dilation=dilation)
        self.norm = nn.LayerNorm(width)

    def forward(self, hidden):
        gated = F.glu(self.conv(F.pad(hidden.transpose(1, 2), (self.reach, 0))), dim=1)
        return self.norm(hidden + gated.transpose(1, 2))


class NextEvent(nn.Module):
    def __init__(self, templates, width=24, candidates=3):
        super().__init__()
        self.candidates = candidates
        self.embed = nn.Embedding(templates, width, padding_idx=PAD)
        self.blocks = nn.Sequential(CausalBlock(width, 1), CausalBlock(width, 2))
        self.head = nn.Linear(width, templates)

    def forward(self, events, lengths):
        events = events[:, : lengths.max()]
        logits = self.head(self.blocks(self.embed(events[:, :-1])))
        following = events[:, 1:]
        real = following != PAD
        output = {"loss": F.cross_entropy(logits[real], following[real])}
        if not self.training:
            expected = (logits.topk(self.candidates).indices == following[..., None]).any(-1)
            output["surprises"] = torch.sum(real & ~expected, dim=1)
        return output
