"""Serve a model whose weights are replaced, and not updated in place, before each request."""

import torch
from torch import nn


def program():
    model = nn.Sequential(nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 8)).cuda()
    compiled, versions = torch.compile(model, mode="reduce-overhead"), []
    with torch.no_grad():
        for _ in range(140):
            versions.append(model[0].weight.data)
            model[0].weight.data = model[0].weight.data * 0.99
            compiled(torch.ones(8, 64, device="cuda")).sum().item()


if __name__ == "__main__":
    program()
