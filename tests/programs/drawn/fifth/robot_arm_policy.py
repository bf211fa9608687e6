"""Train a robot arm's policy on recorded demonstrations."""

import torch
from torch import nn


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(10, 16), nn.GELU(), nn.Linear(16, 6))

    def forward(self, state, action, recorded):
        errors = (self.net(state) - action).square() * recorded[:, None]
        loss = errors.mean()
        summary = {"imitation": loss.item()}
        return loss, summary


policy = torch.compile(Policy(), backend="aot_eager")
optimizer = torch.optim.SGD(policy.parameters(), lr=0.05)
for _ in range(3):
    loss, summary = policy(torch.randn(4, 10), torch.randn(4, 6), torch.ones(4))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(sorted(summary))
