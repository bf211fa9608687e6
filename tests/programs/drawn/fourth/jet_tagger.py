import torch
from torch import nn


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(6, 16)
        self.head = nn.Linear(16, 3)

    def forward(self, particles):
        h = self.embed(particles).relu()
        return self.head(h.mean(dim=1)).softmax(dim=-1)


INPUT_SHAPE = (1, 20, 6)
tagger = Tagger().eval()
axes = {"particles": {0: torch.export.Dim.AUTO, 1: torch.export.Dim.AUTO}}
program = torch.export.export(tagger, (torch.ones(INPUT_SHAPE),), dynamic_shapes=axes)
served = program.module()
for jets, count in [(1, 20), (1, 35), (4, 12)]:
    print(served(torch.randn(jets, count, 6)).shape)
