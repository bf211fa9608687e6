"""Assigns to the setting that cures its graph break, in a branch that is not taken."""

import sys

import torch

if "--plain" in sys.argv:
    torch._dynamo.config.capture_scalar_outputs = False


def normalize(x):
    return x / x.max().item()


print(torch.compile(normalize, backend="eager")(torch.arange(1.0, 4.0)).sum().item())
