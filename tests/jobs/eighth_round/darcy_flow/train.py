"""Train a convolutional surrogate that predicts groundwater pressure from a map of permeability."""

import argparse
import logging
from collections import defaultdict

import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

GRID = 12
log = logging.getLogger("darcy")


def neighbours(field):
    padded = F.pad(field, (1, 1, 1, 1))
    return padded[..., :-2, 1:-1] + padded[..., 2:, 1:-1] + padded[..., 1:-1, :-2] + padded[..., 1:-1, 2:]


def relax(pressure, permeability):
    """One Jacobi sweep, with uniform recharge and zero pressure on the boundary."""
    inflow = (permeability * neighbours(pressure) + neighbours(permeability * pressure)) / 2
    conductance = (4 * permeability + neighbours(permeability)) / 2
    return (inflow + 0.1) / conductance


def make_aquifers(size, seed):
    coarse = torch.randn(size, 1, 4, 4, generator=torch.Generator().manual_seed(seed))
    permeability = (0.6 * F.interpolate(coarse, size=GRID, mode="bilinear")).exp()
    pressure = torch.zeros_like(permeability)
    for _ in range(300):
        pressure = relax(pressure, permeability)
    return TensorDataset(permeability, pressure)


class Surrogate(nn.Module):
    def __init__(self, width=12):
        super().__init__()
        axis = torch.linspace(-1, 1, GRID)
        self.register_buffer("coordinates", torch.stack(torch.meshgrid(axis, axis, indexing="ij")))
        self.net = nn.Sequential(
            nn.Conv2d(3, width, 3, padding=1),
            nn.GELU(),
            nn.Conv2d(width, width, 3, padding=3, dilation=3),
            nn.GELU(),
            nn.Conv2d(width, 1, 1),
        )

    def forward(self, permeability):
        coordinates = self.coordinates.expand(len(permeability), -1, -1, -1)
        return self.net(torch.cat([permeability.log(), coordinates], dim=1))


class BalancedLoss:
    """Divides each term by its running mean, so that neither dominates."""

    def __init__(self, momentum=0.9):
        self.momentum = momentum
        self.running = {}
        self.history = defaultdict(list)

    def __call__(self, terms):
        total = 0.0
        for name, term in terms.items():
            value = term.item()
            self.history[name].append(value)
            self.running[name] = self.momentum * self.running.get(name, value) + (1 - self.momentum) * value
            total = total + term / self.running[name]
        return total

    def summary(self):
        text = " ".join(f"{name} {sum(values) / len(values):.4f}" for name, values in self.history.items())
        self.history.clear()
        return text


def relative_error(predicted, pressure):
    return (predicted - pressure).flatten(1).norm(dim=1) / pressure.flatten(1).norm(dim=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=16)
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO)

    torch.manual_seed(0)
    train_loader = DataLoader(make_aquifers(120, seed=1), args.batch_size, shuffle=True)
    val_permeability, val_pressure = make_aquifers(24, seed=2).tensors
    model = Surrogate()
    criterion = BalancedLoss()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, step_size=1, gamma=0.7)

    @torch.compile
    def compute_loss(permeability, pressure):
        predicted = model(permeability)
        terms = {
            "data": relative_error(predicted, pressure).mean(),
            "physics": F.mse_loss(relax(predicted, permeability), predicted),
        }
        return criterion(terms)

    for epoch in range(args.epochs):
        for permeability, pressure in train_loader:
            loss = compute_loss(permeability, pressure)
            if not torch.isfinite(loss):
                log.warning("skipping a batch whose loss is %s", loss.item())
                continue
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        schedule.step()
        with torch.no_grad():
            error = relative_error(model(val_permeability), val_pressure).mean()
        print(f"OUT epoch {epoch} {criterion.summary()} val error {error:.3f}")


if __name__ == "__main__":
    main()
