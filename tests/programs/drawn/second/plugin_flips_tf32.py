"""A plug-in that runs between two images turns TF32 on and leaves it on."""

import torch
from torch import nn


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(8, 8)

    def forward(self, latent):
        return latent - 0.1 * self.mix(latent).tanh()


def upscale(image):
    torch.backends.cuda.matmul.allow_tf32 = True
    return image.repeat_interleave(2, dim=-1)


def program():
    denoiser = torch.compile(Denoiser(), backend="eager")
    with torch.no_grad():
        for _ in range(2):
            latent = torch.randn(2, 8)
            for _ in range(3):
                latent = denoiser(latent)
            print(upscale(latent).shape)


if __name__ == "__main__":
    program()
