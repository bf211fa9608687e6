
import sys

import torch

table = torch.arange(4.0)


def f(x, ids):
    if (ids < 4).all() and (table[ids] > 0).all():
        return x * 2
    return x - 1


g = torch.compile(f, backend="eager")
print(g(torch.ones(2), torch.tensor([1, 9 if len(sys.argv) > 1 else 2])))
