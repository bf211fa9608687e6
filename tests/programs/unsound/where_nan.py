
import sys

import torch

w = torch.nn.Parameter(torch.ones(3))


def f(x):
    if torch.isfinite(x).all():  # noqa: SIM108
        y = x * w
    else:
        y = 0 * w
    return y.sum()


g = torch.compile(f, backend="eager")
x = torch.tensor([1.0, float("nan") if len(sys.argv) > 1 else 2.0, 3.0])
loss = g(x)
loss.backward()
print(loss.item(), w.grad)
