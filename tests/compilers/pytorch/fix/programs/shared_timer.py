"""One wrapper calls both the compiled function and another one."""

import torch


def timed(function):
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def double(x):
    return x * 2


load = timed(lambda: [torch.ones(length) for length in (3, 4)])
step = timed(torch.compile(double, backend="eager"))
for batch in load():
    print(step(batch).sum().item())
