"""Predict the energy of a cluster of atoms and the forces on them."""

import torch
from torch import nn


class Potential(nn.Module):
    def __init__(self):
        super().__init__()
        self.radial = nn.Sequential(nn.Linear(1, 8), nn.SiLU(), nn.Linear(8, 1))

    def forward(self, cluster):
        cluster["xyz"].requires_grad_(True)
        first, second = cluster["pairs"]
        bonds = cluster["xyz"][first] - cluster["xyz"][second]
        return self.radial(bonds.norm(dim=1, keepdim=True)).sum()


cluster = {"xyz": torch.randn(5, 3), "pairs": torch.triu_indices(5, 5, 1)}
potential = torch.compile(Potential(), backend="aot_eager")
energy = potential(cluster)
forces = -torch.autograd.grad(energy, cluster["xyz"])[0]
print(forces.shape)
