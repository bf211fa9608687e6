"""A detector is exported with a dynamic batch size from an example of one picture."""

import torch
from torch import nn


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 6, 3, padding=1)

    def forward(self, images):
        return self.conv(images).view(images.shape[0], 6, -1).sigmoid()


def program():
    example = torch.zeros(1, 3, 8, 8)
    shapes = {"images": {0: torch.export.Dim.AUTO}}
    exported = torch.export.export(Detector().eval(), (example,), dynamic_shapes=shapes)
    print(exported.module()(torch.zeros(4, 3, 8, 8)).shape)


if __name__ == "__main__":
    program()
