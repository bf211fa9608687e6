
import sys

import torch


def checked(x):
    if x.isnan().any():
        raise ValueError("bad batch")
    return x * 2


def f(x):
    try:
        return checked(x)
    except ValueError:
        return torch.zeros_like(x)


g = torch.compile(f, backend="eager")
print(g(torch.tensor([1.0, float("nan") if len(sys.argv) > 1 else 2.0])))
