"""Toy electromagnetic showers in a calorimeter of 6 layers by 8 rings."""

import lightning as L
import torch
from torch.utils.data import DataLoader, TensorDataset

LAYERS, RINGS = 6, 8


def simulate(count, seed):
    rng = torch.Generator().manual_seed(seed)
    energy = 0.5 + torch.rand(count, 1, generator=rng)
    depth = torch.arange(1.0, LAYERS + 1)
    along = depth ** (1 + energy) * torch.exp(-depth)
    across = torch.exp(-torch.arange(RINGS) / 2.0)
    cells = along[:, :, None] * across * (1 + 0.1 * torch.randn(count, LAYERS, RINGS, generator=rng))
    return TensorDataset(energy[:, :, None] * cells / cells.sum((1, 2), keepdim=True), energy)


class Showers(L.LightningDataModule):
    def __init__(self, batch_size=32):
        super().__init__()
        self.batch_size = batch_size

    def train_dataloader(self):
        return DataLoader(simulate(192, seed=1), self.batch_size)

    def val_dataloader(self):
        return DataLoader(simulate(64, seed=2), self.batch_size)
