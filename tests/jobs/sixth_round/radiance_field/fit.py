"""Fit a radiance field to rays cast at a coloured ball."""

import argparse

import torch
import torch.nn.functional as F
from field import RadianceField, render


def ball(points):
    return (points + 0.5).clamp(0, 1), 20.0 * (points.norm(dim=-1) < 0.6)


def cast_rays(count):
    origins = 2 * F.normalize(torch.randn(count, 3), dim=-1)
    directions = F.normalize(0.5 * torch.randn(count, 3) - origins, dim=-1)
    return origins, directions, render(ball, origins, directions)


@torch.no_grad()
def held_out_psnr(field, rays, chunk):
    origins, directions, colours = rays
    pieces = [render(field, *piece) for piece in zip(origins.split(chunk), directions.split(chunk), strict=True)]
    return -10 * torch.log10(F.mse_loss(torch.cat(pieces), colours)).item()


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--rays", type=int, default=256)
    args = parser.parse_args()

    torch.manual_seed(4)
    held_out = cast_rays(1024)
    field = torch.compile(RadianceField())
    optimizer = torch.optim.Adam(field.parameters(), lr=2e-2)

    for step in range(1, args.steps + 1):
        field.encoding.progress = min(1.0, step / (0.75 * args.steps))
        origins, directions, colours = cast_rays(args.rays)
        loss = F.mse_loss(render(field, origins, directions), colours)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 10 == 0:
            print(f"OUT step {step} loss {loss.item():.3f} psnr {held_out_psnr(field, held_out, args.rays):.1f}")


if __name__ == "__main__":
    main()
