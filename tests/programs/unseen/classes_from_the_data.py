"""Leaves the number of classes to the labels."""

import torch
from torch import nn


def shares(labels):
    return nn.functional.one_hot(labels).float().mean(0)


def program():
    torch.manual_seed(0)
    torch.compile(shares, dynamic=True, backend="eager")(torch.tensor([0, 2, 1]))


if __name__ == "__main__":
    program()
