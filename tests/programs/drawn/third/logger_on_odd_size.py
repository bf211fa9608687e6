"""A denoiser logs a notice when the picture's size is not a multiple of its stride."""

import logging

import torch
import torch.nn.functional as F
from torch import nn

logger = logging.getLogger("denoiser")


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Conv2d(2, 2, 3, stride=2, padding=1)

    def forward(self, latent):
        small = self.down(latent)
        if latent.shape[-1] % 2:
            logger.info("odd size: resizing to fit")
        return latent + F.interpolate(small, size=latent.shape[-2:])


def program():
    model = torch.compile(Denoiser(), fullgraph=True, backend="eager")
    print(model(torch.randn(1, 2, 8, 8)).shape)
    print(model(torch.randn(1, 2, 9, 9)).shape)


if __name__ == "__main__":
    program()
