"""Takes another quantile in each call."""

import torch


def threshold(values, share):
    return torch.quantile(values, share)


def program():
    torch.manual_seed(0)
    compiled = torch.compile(threshold, backend="aot_eager")
    for share in (0.1, 0.2, 0.3, 0.4):
        compiled(torch.rand(9), share)


if __name__ == "__main__":
    program()
