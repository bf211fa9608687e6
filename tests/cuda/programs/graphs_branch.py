"""Damp large activations, as CUDA graphs."""

import torch


def damp(x, weight):
    hidden = torch.tanh(x @ weight)
    if hidden.sum() > 0:
        hidden = hidden * 0.5
    else:
        hidden = hidden + 1
    return torch.relu(hidden @ weight)


def program():
    torch.manual_seed(0)
    compiled = torch.compile(damp, mode="reduce-overhead")
    weight = torch.randn(64, 64, device="cuda")
    for _ in range(6):
        print(compiled(torch.randn(8, 64, device="cuda"), weight).sum().item())


if __name__ == "__main__":
    program()
