"""Learns a codebook of daily usage patterns for a city's bike docks, with a VQ-VAE under DDP."""

import argparse
import math

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

HOURS = 24


class Quantiser(nn.Module):
    def __init__(self, codes, width, decay=0.8, dead_below=0.3):
        super().__init__()
        self.decay, self.dead_below = decay, dead_below
        self.register_buffer("codebook", torch.randn(codes, width) * 0.3)
        self.register_buffer("usage", torch.ones(codes))
        self.register_buffer("sums", self.codebook.clone())

    @torch.no_grad()
    def update(self, latents, indices):
        assigned = F.one_hot(indices, len(self.codebook)).float()
        counts, sums = assigned.sum(0), assigned.T @ latents
        dist.all_reduce(counts)
        dist.all_reduce(sums)
        self.usage.lerp_(counts, 1 - self.decay)
        self.sums.lerp_(sums, 1 - self.decay)
        dead = self.usage < self.dead_below
        if dead.any():
            # Restart unused codes next to the busiest one.
            self.sums[dead] = self.codebook[self.usage.argmax()] + 0.1 * self.codebook[dead]
            self.usage[dead] = 1.0
        self.codebook.copy_(self.sums / self.usage[:, None])

    def forward(self, latents):
        indices = torch.cdist(latents, self.codebook).argmin(1)
        quantised = self.codebook[indices]
        if self.training:
            self.update(latents, indices)
        return latents + (quantised - latents).detach(), F.mse_loss(latents, quantised), indices


class DockModel(nn.Module):
    def __init__(self, codes=8, width=4):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(HOURS, 32), nn.ReLU(), nn.Linear(32, width))
        self.quantiser = Quantiser(codes, width)
        self.decoder = nn.Sequential(nn.Linear(width, 32), nn.ReLU(), nn.Linear(32, HOURS))

    def forward(self, days):
        quantised, commitment, indices = self.quantiser(self.encoder(days))
        return F.mse_loss(self.decoder(quantised), days) + 0.25 * commitment, indices


def dock_days(count):
    peak = torch.tensor([8.0, 13.0, 18.0, 22.0])[torch.randint(4, (count, 1))]
    return torch.cos(2 * math.pi * (torch.arange(HOURS) - peak) / HOURS) + 0.2 * torch.randn(count, HOURS)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    args = parser.parse_args()

    dist.init_process_group("gloo")
    torch.manual_seed(7)
    dataset = TensorDataset(dock_days(200))
    sampler = DistributedSampler(dataset)
    loader = DataLoader(dataset, batch_size=16, sampler=sampler)
    model = torch.compile(DistributedDataParallel(DockModel()), backend="aot_eager")
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)

    for epoch in range(args.epochs):
        sampler.set_epoch(epoch)
        total, used = torch.zeros(()), set()
        for (days,) in loader:
            loss, indices = model(days)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.detach() / len(loader)
            used.update(indices.tolist())
        dist.all_reduce(total)
        if dist.get_rank() == 0:
            print(f"OUT epoch {epoch} loss {total / dist.get_world_size():.3f} codes used {len(used)}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
