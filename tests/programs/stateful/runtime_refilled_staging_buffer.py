"""Trains on batches that pass through one staging buffer, and after a warm-up fetches the next batch early."""

import torch
from torch import nn


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(6))

    def forward(self, pixels):
        centred = pixels / 255 - 0.5
        return (centred * self.gain).tanh().sum(1)


def program():
    torch.manual_seed(0)
    compiled = torch.compile(Classifier())
    staging = torch.rand(8, 6) * 255
    for step in range(5):
        loss = compiled(staging).square().mean()
        if step >= 3:
            staging.copy_(torch.rand(8, 6) * 255)
        loss.backward()


if __name__ == "__main__":
    program()
