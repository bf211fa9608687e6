"""Measure what half precision loses of some weights."""

import torch


def rounding_error(weights):
    return (weights - weights.half().float()) * 1000


if __name__ == "__main__":
    torch.manual_seed(0)
    print(torch.compile(rounding_error)(torch.randn(4096, device="cuda")).abs().max().item())
