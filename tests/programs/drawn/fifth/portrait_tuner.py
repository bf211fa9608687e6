"""Fine-tune an image generator from a job's settings."""

import torch
from torch import nn


class Job:
    def __init__(self, settings):
        self.denoiser = nn.Sequential(nn.Conv2d(4, 8, 1), nn.SiLU(), nn.Conv2d(8, 4, 1))
        self.optimizer = torch.optim.SGD(self.denoiser.parameters(), lr=settings["rate"])
        if settings["compile"]:
            torch.compile(self.denoiser, dynamic=True)

    def step(self, latents):
        noise = torch.randn_like(latents)
        loss = (self.denoiser(latents + noise) - noise).square().mean()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return loss.detach()


job = Job({"rate": 0.01, "compile": True})
for _ in range(3):
    loss = job.step(torch.randn(2, 4, 8, 8))
print(loss.shape)
