"""A recogniser of sign-language glosses from hand landmarks."""

import torch
from torch import nn

JOINTS = 21


class FrameMasking(nn.Module):
    """Blank a short run of frames in training, as a hand that leaves the picture would."""

    def __init__(self, longest=4):
        super().__init__()
        self.longest = longest

    def forward(self, x, start_fraction):
        if not self.training:
            return x
        start = int(start_fraction * (x.size(1) - self.longest))
        x = x.clone()
        x[:, start : start + self.longest] = 0
        return x


class GlossRecogniser(nn.Module):
    def __init__(self, glosses, width=32):
        super().__init__()
        self.masking = FrameMasking()
        self.embed = nn.Linear(JOINTS * 2, width)
        self.temporal = nn.Conv1d(width, width, 5, padding=2)
        self.attention = nn.MultiheadAttention(width, 2, batch_first=True)
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, glosses)

    def forward(self, landmarks, lengths):
        x = (landmarks - landmarks[:, :, :1]).flatten(2)
        x = self.masking(x, torch.rand(()))
        x = torch.relu(self.temporal(self.embed(x).transpose(1, 2))).transpose(1, 2)
        padding = torch.arange(lengths.max(), device=x.device) >= lengths[:, None]
        x = self.norm(x + self.attention(x, x, x, key_padding_mask=padding, need_weights=False)[0])
        x = x.masked_fill(padding[..., None], 0).sum(1) / lengths[:, None]
        return self.head(x)
