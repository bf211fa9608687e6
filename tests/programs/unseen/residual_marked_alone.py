"""Marks the rows of the residual dynamic, and not those of the other input."""

import torch


def join(hidden, residual):
    joined = hidden + residual
    return joined * joined.square().mean(-1, keepdim=True).rsqrt()


def program():
    torch.manual_seed(0)
    hidden, residual = torch.randn(6, 4), torch.randn(6, 4)
    torch._dynamo.mark_dynamic(residual, 0)
    torch.compile(join, backend="eager")(hidden, residual)


if __name__ == "__main__":
    program()
