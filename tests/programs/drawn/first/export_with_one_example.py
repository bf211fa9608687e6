"""A classifier is exported with a variable batch size for an on-device runtime."""

import torch
from torch import nn
from torch.export import Dim


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Conv2d(1, 4, 3)
        self.head = nn.Linear(144, 5)

    def forward(self, images):
        maps = self.features(images).relu()
        return self.head(maps.view(images.shape[0], -1))


def program():
    torch.manual_seed(0)
    example = torch.randn(1, 1, 8, 8)
    shapes = {"images": {0: Dim("batch", max=64)}}
    exported = torch.export.export(Classifier().eval(), (example,), dynamic_shapes=shapes)
    print(exported.module()(torch.randn(6, 1, 8, 8)).shape)


if __name__ == "__main__":
    program()
