"""Exports the warehouse robots' occupancy network for sweeps of any size, and replays sweeps through it."""

import tempfile
from pathlib import Path

import torch
from model import OccupancyNet
from torch.export import Dim


def make_sweep(count, seed, max_intensity=1.0):
    rng = torch.Generator().manual_seed(seed)
    ground = 9 * torch.randn(count, 2, generator=rng)
    height = 2 * torch.rand(count, 1, generator=rng)
    return torch.cat([ground, height, max_intensity * torch.rand(count, 1, generator=rng)], dim=1)


def main():
    torch.manual_seed(0)
    model = OccupancyNet().eval()
    program = torch.export.export(
        model, (make_sweep(500, seed=0),), dynamic_shapes={"points": {0: Dim("points", min=2, max=20000)}}
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "occupancy.pt2")
        torch.export.save(program, path)
        deployed = torch.export.load(path).module()

    sweeps = {
        "aisle": make_sweep(800, seed=1),
        "dock": make_sweep(120, seed=2),
        "old_sensor": make_sweep(300, seed=3, max_intensity=255.0),
        "open_yard": make_sweep(40, seed=4) + torch.tensor([100.0, 0.0, 0.0, 0.0]),
    }
    with torch.no_grad():
        for name, sweep in sweeps.items():
            grid = deployed(sweep)
            matches = torch.allclose(grid, model(sweep), atol=1e-5)
            print(f"OUT {name}: occupancy {grid.sum():.1f} peak {grid.max():.3f} matches {matches}")


if __name__ == "__main__":
    main()
