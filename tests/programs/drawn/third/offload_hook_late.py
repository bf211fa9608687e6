"""A memory manager hooks a layer of a compiled model once the warm-up step is over."""

import torch
from torch import nn


class Ranker(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(20, 8)
        self.top = nn.Linear(8, 1)

    def forward(self, ids):
        return self.top(self.table(ids)).sum()


def program():
    torch.manual_seed(0)
    model = Ranker()
    compiled = torch.compile(model, backend="aot_eager")
    ids = torch.randint(20, (6,))
    compiled(ids).backward()
    offloads = []
    model.top.register_forward_pre_hook(lambda module, args: offloads.append("table"))
    for _ in range(3):
        compiled(ids).backward()
    print("offloads in 3 steps:", len(offloads))


if __name__ == "__main__":
    program()
