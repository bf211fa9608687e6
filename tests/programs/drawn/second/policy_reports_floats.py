"""A policy's forward returns its loss together with plain numbers for the log."""

import torch
from torch import nn


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = nn.Linear(6, 8)
        self.act = nn.Linear(8, 3)

    def forward(self, state, action):
        latent = self.encode(state)
        imitation = (self.act(latent.tanh()) - action).abs().mean()
        report = {"imitation": imitation.item()}
        return imitation + 0.1 * latent.square().mean(), report


def program():
    torch.manual_seed(0)
    policy = torch.compile(Policy(), backend="aot_eager")
    for _ in range(2):
        loss, report = policy(torch.randn(4, 6), torch.randn(4, 3))
        loss.backward()
        print(report)


if __name__ == "__main__":
    program()
