"""A rotary embedding rebuilds its table if the table was made during inference."""

import torch
from torch import nn


class Rotary(nn.Module):
    def __init__(self, width, length):
        super().__init__()
        self.register_buffer("rates", 100.0 ** -torch.linspace(0, 1, width // 2))
        self.angles = torch.outer(torch.arange(length), self.rates)

    def forward(self, hidden):
        length = hidden.shape[1]
        if length > len(self.angles) or (self.training and self.angles.is_inference()):
            self.angles = torch.outer(torch.arange(length), self.rates)
        cos, sin = self.angles[:length].cos(), self.angles[:length].sin()
        left, right = hidden.chunk(2, -1)
        return torch.cat([left * cos - right * sin, left * sin + right * cos], -1)


def program():
    torch.manual_seed(0)
    embedder = nn.Sequential(nn.Linear(8, 8), Rotary(8, 16), nn.Linear(8, 4))
    embedder = torch.compile(embedder, backend="eager")
    for _ in range(2):
        loss = embedder(torch.randn(2, 16, 8)).square().mean()
        loss.backward()
        print(loss.item())


if __name__ == "__main__":
    program()
