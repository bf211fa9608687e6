"""Answers a level editor's queue of requests for terrain heightmaps."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from sampler import Request, TerrainSampler

QUEUE = [
    Request("dunes", seed=1),
    Request("alpine", seed=2, guidance=4.5),
    Request("coast", seed=3, sea_level=-0.2),
    Request("dunes", seed=4, steps=2, guidance=1.0),
    Request("mesa", seed=5, tiles=3, steps=6),
    Request("alpine", seed=6, tiles=4, guidance=2.0),
]


def main():
    torch.manual_seed(0)
    sampler = TerrainSampler()
    with tempfile.TemporaryDirectory() as folder:
        for number, request in enumerate(QUEUE):
            heights = sampler(request)
            np.save(Path(folder, f"{number}.npy"), heights.numpy())
            slope = heights.diff(dim=-1).abs().mean()
            print(f"OUT {request.biome} x{len(heights)} mean {heights.mean():.3f} slope {slope:.3f}")


if __name__ == "__main__":
    main()
