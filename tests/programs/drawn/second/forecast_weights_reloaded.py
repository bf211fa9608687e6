"""A forecaster is trained compiled, and its weights are loaded for evaluation with compiling turned off."""

import tempfile
from pathlib import Path

import torch
from torch import nn


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(6, 16)
        self.head = nn.Linear(16, 1)

    def forward(self, weather):
        return self.head(self.embed(weather).tanh().mean(1))


def train(path):
    model = torch.compile(Forecaster(), backend="aot_eager")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(2):
        optimizer.zero_grad()
        model(torch.randn(4, 10, 6)).square().mean().backward()
        optimizer.step()
    torch.save(model.state_dict(), path)


def evaluate(path):
    model = Forecaster()
    model.load_state_dict(torch.load(path))
    print(model(torch.randn(4, 10, 6)))


def program():
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        train(Path(folder) / "epoch_1.pt")
        evaluate(Path(folder) / "epoch_1.pt")


if __name__ == "__main__":
    program()
