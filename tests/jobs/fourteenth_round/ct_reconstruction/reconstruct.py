"""Reconstruct a CT slice from few projections by gradient descent with a total variation prior."""

import argparse
import math

import numpy as np
import torch
import torch.nn.functional as F
from scipy.signal import windows
from torch import nn


def make_phantom(size):
    y, x = torch.meshgrid(torch.linspace(-1, 1, size), torch.linspace(-1, 1, size), indexing="ij")
    body = (x / 0.7) ** 2 + (y / 0.85) ** 2 < 1
    bone = (x - 0.2) ** 2 + (y + 0.3) ** 2 < 0.04
    return 0.4 * body + 0.5 * bone


class Scanner(nn.Module):
    """A parallel-beam projector whose detector blurs neighbouring cells together."""

    def __init__(self, views, size, blur):
        super().__init__()
        self.blur = blur
        angles = torch.arange(views) * math.pi / views
        cos, sin, zero = angles.cos(), angles.sin(), torch.zeros(views)
        rotations = torch.stack([cos, -sin, zero, sin, cos, zero], dim=1).view(views, 2, 3)
        self.register_buffer("grid", F.affine_grid(rotations, (views, 1, size, size), align_corners=False))

    def detector_response(self):
        taps = windows.gaussian(5, std=self.blur)
        return torch.from_numpy(taps / np.sum(taps)).float()

    def forward(self, image):
        turned = F.grid_sample(image.expand(len(self.grid), 1, -1, -1), self.grid, align_corners=False)
        return F.conv1d(turned.mean(dim=2), self.detector_response().view(1, 1, -1), padding="same")


class Reconstruction(nn.Module):
    def __init__(self, scanner, size, smoothing):
        super().__init__()
        self.scanner = scanner
        self.smoothing = smoothing
        self.image = nn.Parameter(torch.full((size, size), 0.2))
        self.history = []

    def forward(self, sinogram):
        misfit = F.mse_loss(self.scanner(self.image), sinogram)
        variation = (self.image.diff(dim=0)[:, 1:] ** 2 + self.image.diff(dim=1)[1:] ** 2 + 1e-3).sqrt().mean()
        self.history.append(misfit.item())
        return misfit + self.smoothing * variation


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--views", type=int, default=12)
    parser.add_argument("--size", type=int, default=32)
    parser.add_argument("--blur", type=float, default=0.8)
    parser.add_argument("--smoothing", type=float, default=2e-3)
    parser.add_argument("--backend", default="inductor")
    args = parser.parse_args()

    torch.manual_seed(0)
    phantom = make_phantom(args.size)
    scanner = Scanner(args.views, args.size, args.blur)
    sinogram = scanner(phantom) + 0.005 * torch.randn(args.views, 1, args.size)

    model = Reconstruction(scanner, args.size, args.smoothing)
    objective = torch.compile(model, backend=args.backend)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
    for step in range(1, args.steps + 1):
        optimizer.zero_grad()
        objective(sinogram).backward()
        optimizer.step()
        with torch.no_grad():
            model.image.clamp_(0, 1)
        if step % 10 == 0:
            print(f"OUT step {step} residual {math.sqrt(np.mean(model.history[-10:])):.3f}")
    print(f"OUT psnr {-10 * F.mse_loss(model.image, phantom).log10().item():.1f}")


if __name__ == "__main__":
    main()
