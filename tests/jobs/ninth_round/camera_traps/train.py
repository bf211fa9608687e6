"""Classify camera trap photos from a few labels and many pseudo-labels, data parallel."""

import argparse
import math

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

SPECIES = 5


def photos(count, seed):
    coats = torch.randn(SPECIES, 3, 1, 1, generator=torch.Generator().manual_seed(0))
    rng = torch.Generator().manual_seed(seed)
    species = torch.randint(SPECIES, (count,), generator=rng)
    return coats[species] + 2 * torch.randn(count, 3, 12, 12, generator=rng), species


class Meter:
    def __init__(self):
        self.total, self.count = 0.0, 0

    def update(self, value):
        self.total += value
        self.count += 1

    @property
    def average(self):
        return self.total / max(self.count, 1)


class SelfTrainer(nn.Module):
    def __init__(self, threshold=0.6):
        super().__init__()
        self.net = nn.Sequential(
            nn.Conv2d(3, 12, 3, stride=2), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(12, SPECIES)
        )
        self.threshold = threshold
        self.accepted = Meter()

    def forward(self, images, species, ramp):
        logits = self.net(images)
        labelled = species >= 0
        supervised = F.cross_entropy(logits, species, ignore_index=-1, reduction="sum") / labelled.sum().clamp(min=1)
        confidence, guesses = logits.detach().softmax(-1).max(-1)
        keep = ((confidence > self.threshold) & ~labelled).float()
        self.accepted.update(keep.mean().item())
        consistency = F.cross_entropy(self.net(images.flip(-1)), guesses, reduction="none")
        return supervised + ramp * (consistency * keep).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--backend", default="inductor")
    args = parser.parse_args()

    dist.init_process_group("gloo")
    torch.manual_seed(6)
    images, species = photos(300, 1)
    species[100:] = -1
    dataset = TensorDataset(images, species)
    sampler = DistributedSampler(dataset, seed=6)
    loader = DataLoader(dataset, 32, sampler=sampler)
    test_images, test_species = photos(80, 2)

    learner = SelfTrainer()
    model = torch.compile(DistributedDataParallel(learner), backend=args.backend)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2, momentum=0.9)
    steps = args.epochs * len(loader)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)

    for epoch in range(args.epochs):
        sampler.set_epoch(epoch)
        losses, learner.accepted = Meter(), Meter()
        for step, (batch, labels) in enumerate(loader, epoch * len(loader)):
            loss = model(batch, labels, math.exp(-5 * (1 - step / steps) ** 2))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            losses.update(loss.item())
        means = torch.tensor([losses.average, learner.accepted.average])
        dist.all_reduce(means)
        means /= dist.get_world_size()
        if dist.get_rank() == 0:
            with torch.no_grad():
                accuracy = (learner.net(test_images).argmax(-1) == test_species).float().mean()
            print(f"OUT epoch {epoch} loss {means[0]:.3f} accepted {means[1]:.3f} accuracy {accuracy:.3f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
