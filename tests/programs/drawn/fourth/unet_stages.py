import torch
from torch import nn


class Down(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(4, 4, 3, padding=1)

    def forward(self, bundle):
        x, time, *rest = bundle
        x = self.conv(x + time).relu()
        return (x, time, *rest, x)


class Up(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(8, 4, 3, padding=1)

    def forward(self, bundle):
        x, time, *rest, skip = bundle
        return (self.conv(torch.cat([x, skip], dim=1)), time, *rest)


stages = [Down() for _ in range(10)] + [Up() for _ in range(10)]
for stage in stages:
    stage.compile(backend="eager")
with torch.no_grad():
    for _ in range(2):
        bundle = (torch.randn(1, 4, 8, 8), torch.rand(1, 4, 1, 1))
        for stage in stages:
            bundle = stage(bundle)
        print(bundle[0].shape)
