"""Summarises the voiced frames of an utterance in four segments."""

import torch
import torch.nn.functional as F
from torch import nn

torch._dynamo.config.capture_dynamic_output_shape_ops = True


class Summary(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(6, 5)
        self.segments = nn.AdaptiveAvgPool1d(4)
        self.head = nn.Linear(20, 2)

    def voiced(self, frames):
        energy = frames.square().mean(dim=1)
        return frames[energy > 0.5]

    def forward(self, frames):
        kept = self.voiced(frames)
        hidden = F.gelu(self.project(kept))
        channels_first = hidden.t()
        summary = self.segments(channels_first)
        flat = summary.flatten().tanh()
        return self.head(flat)


def program():
    torch.manual_seed(0)
    compiled = torch.compile(Summary().eval(), fullgraph=True)
    with torch.no_grad():
        for length in (14, 19):
            compiled(torch.randn(length, 6))


if __name__ == "__main__":
    program()
