"""Export a text encoder for batches and sentences of any size."""

import torch
from torch import nn
from torch.export import Dim


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(100, 16)
        self.pool = nn.Linear(16, 16)

    def forward(self, ids, mask):
        hidden = self.words(ids) * mask.unsqueeze(-1)
        return self.pool(hidden.sum(dim=1)).tanh()


ids, mask = torch.randint(100, (4, 12)), torch.ones(4, 12)
sizes = {
    "ids": {0: Dim("id_rows"), 1: Dim("id_length")},
    "mask": {0: Dim("mask_rows"), 1: Dim("mask_length")},
}
program = torch.export.export(Encoder().eval(), (ids, mask), dynamic_shapes=sizes)
print(program.module()(ids[:2, :7], mask[:2, :7]).shape)
