"""Adds one bias for each prefix that has been registered, until torch's limit on compiles is reached."""

import torch

prefixes = {"names": []}


@torch.compile(backend="eager")
def shift(x):
    return x + len(prefixes["names"])


for index in range(12):
    print(shift(torch.ones(2)).sum().item())
    prefixes["names"].append(str(index))
