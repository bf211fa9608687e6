"""Trains a small network, and after a warm-up also measures its gradient before each step."""

import torch
from torch import nn


class Critic(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(8, 16)
        self.head = nn.Linear(16, 1)

    def forward(self, x):
        hidden = self.embed(x).tanh()
        return self.head(hidden)


def program():
    torch.manual_seed(0)
    model = Critic()
    compiled = torch.compile(model)
    for step in range(3):
        loss = compiled(torch.randn(4, 8)).square().mean()
        if step >= 2:
            (slope,) = torch.autograd.grad(loss, model.head.weight, retain_graph=True)
            print(slope.norm())
        loss.backward()


if __name__ == "__main__":
    program()
