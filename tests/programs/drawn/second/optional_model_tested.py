"""A pipeline asks whether it has a refiner by testing the compiled module for truth."""

import torch
from torch import nn


class Refiner(nn.Module):
    def forward(self, image):
        return image.clamp(-1, 1) * 0.9


def finish(image, refiner=None):
    if refiner:
        image = refiner(image)
    return image


def program():
    refiner = torch.compile(Refiner())
    print(finish(torch.randn(3, 4, 4), refiner).shape)


if __name__ == "__main__":
    program()
