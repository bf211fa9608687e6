
import sys

import torch


def f(scores):
    return torch.stack([each * 2 for each in scores]).amax(0)


g = torch.compile(f, backend="eager", dynamic=False)
sign = -1 if len(sys.argv) > 1 else 1
for size in (3, 5, 6):
    print(g(sign * torch.arange(1.0, size + 1)))
