"""Adds to windows that share their elements."""

import torch


def lift(samples):
    windows = samples.clone().as_strided((3, 2), (1, 1))
    windows.add_(1.0)
    return windows


def program():
    torch.manual_seed(0)
    print(torch.compile(lift, backend="aot_eager")(torch.zeros(6)), "and in eager mode", lift(torch.zeros(6)))


if __name__ == "__main__":
    program()
