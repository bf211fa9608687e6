"""Follows a drifting buoy from sparse range fixes with a particle filter and a neural model of the current."""

import argparse

import torch
from torch import nn

BEACONS = torch.tensor([[0.0, 0.0], [4.0, 0.0], [0.0, 4.0]])
DRIFT_NOISE, RANGE_NOISE = 0.05, 0.2


def ranges(positions):
    return (positions[..., None, :] - BEACONS).norm(dim=-1)


def effective_size(log_weights):
    return 1 / log_weights.exp().square().sum()


@torch.compile
def advance(current, particles, log_weights, noise, fix, hours):
    particles = particles + hours * current(particles) + DRIFT_NOISE * hours**0.5 * noise
    if not fix.isnan().any():
        misfit = ((ranges(particles) - fix) / RANGE_NOISE).square().sum(-1)
        log_weights = (log_weights - 0.5 * misfit).log_softmax(0)
    return particles, log_weights, (log_weights.exp()[:, None] * particles).sum(0)


def resample(particles, log_weights):
    count = len(particles)
    marks = (torch.arange(count) + torch.rand(())) / count
    chosen = torch.searchsorted(log_weights.exp().cumsum(0), marks).clamp(max=count - 1)
    return particles[chosen], torch.zeros(count).log_softmax(0)


def voyage(current, reports):
    """Yields the hours since the last report, the true position and the fix, which is NaN where it was lost."""
    position = torch.tensor([1.5, 2.0])
    for _ in range(reports):
        hours = 0.5 * torch.randint(1, 4, ()).item()
        position = position + hours * current(position) + DRIFT_NOISE * hours**0.5 * torch.randn(2)
        fix = ranges(position) + RANGE_NOISE * torch.randn(len(BEACONS))
        yield hours, position, fix.masked_fill(torch.rand(len(BEACONS)) < 0.1, torch.nan)


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--particles", type=int, default=128)
    parser.add_argument("--reports", type=int, default=24)
    args = parser.parse_args()

    torch.manual_seed(12)
    current = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 2)).eval()
    particles = torch.tensor([1.5, 2.0]) + 0.3 * torch.randn(args.particles, 2)
    log_weights = torch.zeros(args.particles).log_softmax(0)
    for number, (hours, position, fix) in enumerate(voyage(current, args.reports), 1):
        noise = torch.randn_like(particles)
        particles, log_weights, estimate = advance(current, particles, log_weights, noise, fix, hours)
        if effective_size(log_weights) < args.particles / 2:
            particles, log_weights = resample(particles, log_weights)
        if number % 6 == 0:
            print(
                f"OUT report {number} at {estimate[0]:.2f} {estimate[1]:.2f} error {(estimate - position).norm():.2f}"
            )


if __name__ == "__main__":
    main()
