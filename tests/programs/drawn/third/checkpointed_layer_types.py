"""Each layer is wrapped for checkpointing and compiled, and each has a class of its own."""

import torch
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper


def shard(layer):
    """Mark a layer as sharded by giving it a subclass, as a sharding library does."""
    layer.__class__ = type("Sharded" + type(layer).__name__, (type(layer),), {})
    return layer


def program():
    torch.manual_seed(0)
    layers = []
    for _ in range(12):
        layer = checkpoint_wrapper(nn.Sequential(nn.Linear(8, 8), nn.GELU()))
        layer.compile(backend="eager")
        layers.append(shard(layer))
    hidden = torch.randn(4, 8, requires_grad=True)
    nn.Sequential(*layers)(hidden).sum().backward()
    print(hidden.grad.sum())


if __name__ == "__main__":
    program()
