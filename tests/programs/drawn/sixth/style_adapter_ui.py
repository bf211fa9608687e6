"""Generate an image with a style adapter chosen in a web interface."""

import torch
from torch import nn


class Studio(nn.Module):
    def __init__(self):
        super().__init__()
        self.unet = nn.Sequential(nn.Linear(16, 32), nn.SiLU(), nn.Linear(32, 16))

    @torch.no_grad()
    def merge_style(self, factors):
        for name, weight in self.named_parameters():
            if name in factors:
                up, down = factors[name]
                weight.add_(up @ down)

    @torch.no_grad()
    def generate(self, latents):
        for _ in range(3):
            latents = latents - 0.3 * self.unet(latents)
        return latents


torch.manual_seed(0)
studio = Studio()
style = {"unet.0.weight": (torch.randn(32, 2), torch.randn(2, 16))}
studio.unet = torch.compile(studio.unet, backend="aot_eager")
studio.merge_style(style)
print("contrast", studio.generate(torch.randn(4, 16)).std().item())
