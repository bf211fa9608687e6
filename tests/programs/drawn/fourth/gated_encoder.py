import torch
from torch import nn


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(8, 8)
        self.activate = nn.LeakyReLU(0.2, inplace=True)

    def forward(self, x):
        h = self.project(x).sigmoid()
        return self.activate(h)


encoder = torch.compile(Encoder().eval(), backend="aot_eager")
print(encoder(torch.randn(3, 8)).shape)
