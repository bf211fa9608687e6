"""An equilibrium model is trained, and now and then its spectral radius is measured by power iteration."""

import torch
from torch import nn


class Cell(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.inner = nn.Linear(width, width)
        self.outer = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, state, drive):
        return self.norm(self.outer(self.inner(state).tanh()) + drive)


def spectral_radius(output, state):
    vector = torch.randn_like(state)
    for _ in range(4):
        (vector,) = torch.autograd.grad(output, state, vector / vector.norm(), retain_graph=True)
    return vector.norm()


def program():
    torch.manual_seed(0)
    cell = torch.compile(Cell(8))
    drive = torch.randn(4, 8)
    for step in range(2):
        state = torch.zeros(4, 8, requires_grad=True)
        output = cell(state, drive)
        if step == 1:
            print("radius", spectral_radius(output, state))
        output.abs().mean().backward()


if __name__ == "__main__":
    program()
