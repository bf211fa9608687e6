"""A benchmark harness turns whichever model it is given into TorchScript before timing it."""

import torch
from torch import nn


def build_for_benchmark(model, sample):
    model.eval()
    return torch.jit.trace(model, (sample,))


def program():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(12, 12), nn.ReLU(), nn.Linear(12, 3))
    model = torch.compile(model, backend="eager")
    sample = torch.randn(2, 12)
    print(model(sample).shape)
    built = build_for_benchmark(model, sample)
    print(built(sample).shape)


if __name__ == "__main__":
    program()
