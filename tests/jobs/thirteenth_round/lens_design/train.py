"""Shape a singlet lens by gradient descent, so that a fan of rays of three colours meets in a small spot."""

import argparse

import torch
from torch import nn

WAVELENGTHS = {"blue": 0.486, "yellow": 0.588, "red": 0.656}


class Singlet(nn.Module):
    def __init__(self, thickness=4.0, back_focus=48.0):
        super().__init__()
        self.curvatures = nn.Parameter(torch.tensor([0.015, -0.015]))
        self.gaps = (thickness, back_focus)
        self.clipped = 0

    @staticmethod
    def refractive_index(colour):
        return 1.5046 + 0.0042 / WAVELENGTHS[colour] ** 2

    def forward(self, heights, colour):
        index = self.refractive_index(colour)
        angles = torch.zeros_like(heights)
        for curvature, ratio, gap in zip(self.curvatures, (1 / index, index), self.gaps, strict=True):
            normal = torch.asin(heights * curvature)
            sine = ratio * torch.sin(angles + normal)
            reflected = sine.abs() >= 1
            if reflected.any():
                self.clipped += int(reflected.sum())
                sine = sine.clamp(-0.999, 0.999)
            angles = torch.asin(sine) - normal
            heights = heights + gap * torch.tan(angles)
        return heights


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=60)
    args = parser.parse_args()

    torch.manual_seed(7)
    lens = Singlet()
    trace = torch.compile(lens)
    optimizer = torch.optim.Adam(lens.parameters(), lr=3e-4)
    for step in range(1, args.steps + 1):
        heights = 12 * torch.rand(64) - 6
        spot = sum(trace(heights, colour).square().mean() for colour in WAVELENGTHS) / len(WAVELENGTHS)
        optimizer.zero_grad()
        spot.backward()
        optimizer.step()
        if step % 20 == 0:
            print(f"OUT step {step} rms spot {spot.sqrt().item():.3f}")
    print("OUT radii", *(f"{radius:.1f}" for radius in (1 / lens.curvatures).tolist()))
    print(f"OUT clipped rays {int(lens.clipped)}")


if __name__ == "__main__":
    main()
