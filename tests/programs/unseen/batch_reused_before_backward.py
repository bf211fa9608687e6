"""Loads the next batch into the buffer before the backward pass."""

import torch


def project(batch, weight):
    return batch @ weight


def program():
    torch.manual_seed(0)
    staging, weight = torch.randn(2, 3), torch.randn(3, 3, requires_grad=True)
    loss = torch.compile(project)(staging, weight).sum()
    staging.copy_(torch.randn(2, 3))
    loss.backward()
    print("DIFFERS: eager mode raises here")


if __name__ == "__main__":
    program()
