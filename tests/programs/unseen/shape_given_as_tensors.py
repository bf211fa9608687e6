"""Gives a view its sides as tensors."""

import torch


def fold(flat, sides):
    return torch.ops.aten.view.default(flat, sides)


def program():
    torch.manual_seed(0)
    torch.compile(fold, backend="eager")(torch.ones(6), [torch.tensor(2).int(), torch.tensor(3).int()])


if __name__ == "__main__":
    program()
