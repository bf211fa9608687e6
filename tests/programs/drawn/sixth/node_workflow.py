"""Run an image workflow that is put together from a list of nodes."""

import torch
from torch import nn


class Pipeline(nn.Module):
    def __init__(self):
        super().__init__()
        self.unet = nn.Sequential(nn.Conv2d(4, 4, 3, padding=1), nn.SiLU())

    def forward(self, latents):
        return latents - 0.1 * self.unet(latents)


def speed_node(pipeline):
    pipeline.unet = torch.compile(pipeline.unet, backend="eager")


def sampler_node(pipeline):
    with torch.no_grad():
        print(pipeline(torch.randn(1, 4, 8, 8)).shape)


pipeline = Pipeline()
for node in (speed_node, speed_node, sampler_node):
    node(pipeline)
