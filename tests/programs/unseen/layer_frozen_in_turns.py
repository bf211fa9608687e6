"""Freezes a layer in every other step."""

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(3, 3), nn.Linear(3, 1)

    def forward(self, features):
        return self.head(self.body(features))


def program():
    torch.manual_seed(0)
    model = Net()
    compiled = torch.compile(model, backend="aot_eager")
    for step in range(4):
        model.head.requires_grad_(step % 2 == 0)
        compiled(torch.ones(2, 3)).sum().backward()


if __name__ == "__main__":
    program()
