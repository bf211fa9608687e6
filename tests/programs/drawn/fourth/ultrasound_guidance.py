import io

import torch
from torch import nn


class Guidance(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Linear(12, 12)
        self.score = torch.compile(self.score, backend="eager")

    def score(self, image, measured):
        return (self.net(image) - measured).square().mean()

    def forward(self, image, measured):
        return self.score(image, measured)


guidance = Guidance()
print(guidance(torch.randn(2, 12), torch.randn(2, 12)))
archive = io.BytesIO()
torch.save(guidance, archive)
archive.seek(0)
restored = torch.load(archive, weights_only=False)
print(restored(torch.randn(2, 12), torch.randn(2, 12)))
