"""Normalises a batch, and then a slice from its end."""

import torch


def normalise(rows):
    return rows * rows.square().mean(-1, keepdim=True).rsqrt()


def program():
    torch.manual_seed(0)
    compiled, rows = torch.compile(normalise, backend="aot_eager", dynamic=True), torch.rand(9, 5)
    compiled(rows)
    compiled(rows[-3:].detach().requires_grad_())


if __name__ == "__main__":
    program()
