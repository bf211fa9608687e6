"""A forecaster offers to compile itself when it loads its weights."""

# ruff: noqa: PLW0642
import torch
from torch import nn


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(16, 32), nn.SiLU(), nn.Linear(32, 4))

    def restore(self, weights, fast=True):
        self.load_state_dict(weights)
        if fast:
            print("compiling the forecaster")
            self = torch.compile(self)
        self.eval()

    def forward(self, history):
        level = history.mean(-1, keepdim=True)
        return self.body(history - level) + level


def program():
    torch.manual_seed(0)
    model = Forecaster()
    model.restore(Forecaster().state_dict())
    with torch.no_grad():
        for _ in range(3):
            print(model(torch.randn(2, 16)).sum())


if __name__ == "__main__":
    program()
