
import sys

import torch


def f(x):
    if x.isnan().any():
        raise ValueError("bad batch")
    return x * 2


print(torch.compile(f)(torch.tensor([1.0, float("nan") if len(sys.argv) > 1 else 2.0])))
