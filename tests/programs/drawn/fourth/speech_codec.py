import torch
from torch import nn


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.codes = nn.Embedding(32, 8)
        self.upsample = nn.ConvTranspose1d(8, 1, 4, stride=4)

    def forward(self, codes):
        return self.upsample(self.codes(codes).transpose(1, 2)).tanh()

    def decode(self, codes, size=10):
        return torch.cat([self(piece) for piece in codes.split(size, dim=1)], dim=-1)


decoder = torch.compile(Decoder().eval(), backend="eager")
with torch.no_grad():
    for _ in range(3):
        wave = decoder.decode(torch.randint(32, (1, 40)))
print(wave.shape)
