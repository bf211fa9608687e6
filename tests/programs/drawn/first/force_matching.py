"""An interatomic potential is trained on forces, which are gradients of its energy."""

import torch
from torch import nn


def program():
    torch.manual_seed(0)
    potential = nn.Sequential(nn.Linear(3, 16), nn.SiLU(), nn.Linear(16, 1))
    potential = torch.compile(potential, backend="aot_eager")
    positions = torch.randn(10, 3, requires_grad=True)
    reference = torch.randn(10, 3)
    energy = potential(positions).sum()
    (slope,) = torch.autograd.grad(energy, positions, create_graph=True)
    loss = (-slope - reference).square().mean()
    loss.backward()
    print(loss.item())


if __name__ == "__main__":
    program()
