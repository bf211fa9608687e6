"""Pools long sequences before it sums them. Lengths are declared to lie between 4 and 512."""

import torch
from torch._dynamo import mark_dynamic


def summarize(x):
    return (x[::2] if x.size(0) > 64 else x).sum()


compiled = torch.compile(summarize, backend="eager")
for length in (20, 100):
    batch = {"x": torch.ones(length)}
    mark_dynamic(batch["x"], 0, min=4, max=512)
    print(compiled(**batch).item())
