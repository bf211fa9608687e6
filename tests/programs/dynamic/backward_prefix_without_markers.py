"""Trains on the tokens of a padded sentence that come before its two end markers."""

import torch
from torch import nn

torch._dynamo.config.capture_scalar_outputs = True


class SentenceScore(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(4, 6)
        self.out = nn.Linear(6, 1)

    def forward(self, tokens, length):
        hidden = self.mix(tokens).tanh()
        first = hidden[0]
        words = length.item() - 2
        body = hidden[:words]
        pooled = body.sin().sum(dim=0)
        return self.out(pooled + first)


def program():
    torch.manual_seed(0)
    compiled = torch.compile(SentenceScore(), fullgraph=True, dynamic=True)
    for padded, length in ((10, 7), (12, 9)):
        compiled(torch.randn(padded, 4), torch.tensor(length)).sum().backward()


if __name__ == "__main__":
    program()
