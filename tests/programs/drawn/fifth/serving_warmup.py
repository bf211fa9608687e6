"""Warm up a small language model server before it takes requests."""

import torch
from torch import nn


class NextToken(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(50, 16)
        self.head = nn.Linear(16, 50)

    def forward(self, token_ids):
        hidden = self.embed(token_ids).tanh()
        return self.head(hidden[:, -1])


engine = torch.compile(NextToken().eval(), dynamic=False, backend="aot_eager")
with torch.no_grad():
    for requests in (64, 48, 32, 24, 16, 12, 8, 6, 4, 2, 1):
        scores = engine(torch.zeros(requests, 1, dtype=torch.long))
print("ready", scores.shape)
