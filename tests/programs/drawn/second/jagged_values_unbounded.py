"""A ranking model is exported with an unbounded number of ids, and its code assumes a least number."""

import torch
from torch import nn


class Ranker(nn.Module):
    def __init__(self):
        super().__init__()
        self.items = nn.Embedding(100, 4)

    def forward(self, ids):
        vectors = self.items(ids)
        recent = vectors.narrow(0, 0, 10)
        return recent.flatten().sum() + vectors.mean()


def program():
    ids = torch.randint(0, 100, (24,))
    count = torch.export.Dim("count")
    exported = torch.export.export(Ranker(), (ids,), dynamic_shapes={"ids": {0: count}})
    print(exported.module()(ids))


if __name__ == "__main__":
    program()
