"""Tune the denoiser of an illustration model and publish it in one bundle."""

import tempfile
from pathlib import Path

import torch
from torch import nn


def make_denoiser():
    return nn.Sequential(nn.Linear(8, 16), nn.SiLU(), nn.Linear(16, 8))


torch.manual_seed(0)
denoiser = torch.compile(make_denoiser(), backend="aot_eager")
optimizer = torch.optim.SGD(denoiser.parameters(), lr=0.1)
latents = torch.randn(4, 8)
denoiser(latents).square().mean().backward()
optimizer.step()

with tempfile.TemporaryDirectory() as folder:
    bundle = {"denoiser." + key: value for key, value in denoiser.state_dict().items()}
    torch.save(bundle, Path(folder) / "bundle.pt")
    viewer = nn.ModuleDict({"denoiser": make_denoiser(), "decoder": nn.Linear(8, 3)})
    viewer.load_state_dict(torch.load(Path(folder) / "bundle.pt"), strict=False)

gap = (viewer["denoiser"](latents) - denoiser(latents)).abs().max()
print(f"largest difference between trainer and viewer: {gap:.3f}")
