"""Writes magnitudes into a buffer of higher precision."""

import torch


def measure(spectrum, magnitudes):
    torch.abs(spectrum, out=magnitudes)
    return magnitudes.sum()


def program():
    torch.manual_seed(0)
    compiled = torch.compile(measure, backend="aot_eager")
    compiled(torch.ones(4, dtype=torch.complex64), torch.empty(4, dtype=torch.float64))


if __name__ == "__main__":
    program()
