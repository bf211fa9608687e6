"""Attend over encoded sentences to predict a spectrogram frame."""

import torch
from torch import nn


def valid_positions(lengths):
    longest = lengths.max().item()
    return torch.arange(longest)[None, :] < lengths[:, None]


class FramePredictor(nn.Module):
    def __init__(self):
        super().__init__()
        self.energy = nn.Linear(8, 1)
        self.mel = nn.Linear(8, 5)

    def forward(self, encoded, lengths):
        energies = self.energy(encoded).squeeze(-1)
        weights = energies.masked_fill(~valid_positions(lengths), -1e9).softmax(-1)
        return self.mel((weights[..., None] * encoded).sum(1))


predictor = torch.compile(FramePredictor().eval(), backend="aot_eager")
with torch.no_grad():
    print(predictor(torch.randn(3, 7, 8), torch.tensor([7, 5, 2])).shape)
