"""Adds a dimension in place, and scales the result afterwards."""

import torch


def as_batch(sample):
    doubled = sample * 2
    doubled.unsqueeze_(0)
    return doubled


def program():
    torch.manual_seed(0)
    batch = torch.compile(as_batch, backend="aot_eager")(torch.ones(3, requires_grad=True))
    batch.mul_(0.5)


if __name__ == "__main__":
    program()
