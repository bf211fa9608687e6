"""A message-passing network that predicts the energy of molecules from their atoms' positions."""

from dataclasses import dataclass

import torch
from torch import nn


@dataclass
class Prediction:
    energy: torch.Tensor
    charges: torch.Tensor


class Interaction(nn.Module):
    def __init__(self, width, basis):
        super().__init__()
        self.filter = nn.Linear(basis, width)
        self.update = nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width))

    def forward(self, atoms, source, target, radial):
        messages = atoms[source] * self.filter(radial)
        return atoms + self.update(torch.zeros_like(atoms).index_add(0, target, messages))


class EnergyModel(nn.Module):
    def __init__(self, width=16, basis=6, cutoff=2.5):
        super().__init__()
        self.cutoff = cutoff
        self.register_buffer("centres", torch.linspace(0, cutoff, basis))
        self.embedding = nn.Embedding(10, width)
        self.interactions = nn.ModuleList(Interaction(width, basis) for _ in range(2))
        self.readout = nn.Linear(width, 2)

    def forward(self, elements, positions):
        distances = (positions[:, None] - positions[None]).norm(dim=-1)
        others = ~torch.eye(len(elements), dtype=torch.bool)
        source, target = torch.where((distances < self.cutoff) & others)
        atoms = self.embedding(elements)
        # A lone atom, or a gas of distant ones, has no bonds to pass messages along.
        if source.numel() > 0:
            radial = torch.exp(-4 * (distances[source, target, None] - self.centres) ** 2)
            for interaction in self.interactions:
                atoms = interaction(atoms, source, target, radial)
        energies, charges = self.readout(atoms).unbind(-1)
        return Prediction(energy=energies.sum(), charges=charges - charges.mean())
