"""Follows aircraft across radar sweeps with a filter whose gain comes from a small network."""

import argparse
import warnings

import torch
from torch import nn

SWEEP_SECONDS = 4.0


class LearnedFilter(nn.Module):
    def __init__(self, gate=3.0):
        super().__init__()
        self.gate = gate
        self.gain = nn.Linear(2, 2)
        with torch.no_grad():
            self.gain.weight.mul_(0.1)
            self.gain.bias.copy_(torch.tensor([0.8, -0.8]))

    def forward(self, position, velocity, plots):
        predicted = position + SWEEP_SECONDS * velocity
        distance, nearest = (predicted[:, None] - plots).square().sum(dim=-1).min(dim=1)
        matched = distance < self.gate**2
        if not matched.all():
            warnings.warn("some tracks are coasting without a radar plot", stacklevel=1)
        innovation = (plots[nearest] - predicted) * matched[:, None]
        alpha, beta = self.gain(innovation.abs()).sigmoid().split(1, dim=1)
        return predicted + alpha * innovation, velocity + beta * innovation / SWEEP_SECONDS, matched


def sweeps(start, velocity, count):
    """Yields the true positions in km, and what the radar reports: most aircraft, and some clutter."""
    for sweep in range(1, count + 1):
        truth = start + sweep * SWEEP_SECONDS * velocity
        seen = truth[torch.rand(len(truth)) < 0.9]
        clutter = 200 * torch.rand(int(torch.randint(1, 5, ())), 2)
        yield truth, torch.cat([seen + 0.15 * torch.randn_like(seen), clutter])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweeps", type=int, default=20)
    parser.add_argument("--aircraft", type=int, default=6)
    args = parser.parse_args()

    torch.manual_seed(1)
    tracker = torch.compile(LearnedFilter().eval(), dynamic=True)
    start, true_velocity = 200 * torch.rand(args.aircraft, 2), 0.15 * torch.randn(args.aircraft, 2)
    position, velocity = start.clone(), torch.zeros_like(start)
    coasted = 0
    with torch.no_grad():
        for sweep, (truth, plots) in enumerate(sweeps(start, true_velocity, args.sweeps), 1):
            position, velocity, matched = tracker(position, velocity, plots)
            coasted += int((~matched).sum())
            if sweep % 5 == 0:
                print(f"OUT sweep {sweep} error {(position - truth).norm(dim=1).mean():.2f} km, coasted {coasted}")


if __name__ == "__main__":
    main()
