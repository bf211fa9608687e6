import torch
from torch import nn


class Patches(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(6, 10)

    def forward(self, latent):
        tokens = latent.flatten(2).transpose(1, 2)
        return self.embed(tokens).tanh().mean(dim=1)


model = torch.compile(Patches(), dynamic=True, backend="eager")
with torch.no_grad():
    for height, width in [(32, 32), (48, 24), (64, 64)]:
        print(model(torch.randn(2, 6, height, width)).shape)
