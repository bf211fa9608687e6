"""The branches of `cond` return different numbers of tensors."""

import torch


def gate(level):
    return torch.cond(level.sum() > 0, lambda: (level + 1, level.sum()), lambda: level * 2)


def program():
    torch.manual_seed(0)
    torch.compile(gate, dynamic=True, backend="eager")(torch.ones(3))


if __name__ == "__main__":
    program()
