"""Compresses a gradient to half precision, and carries what the rounding lost into the next step."""

import torch


def compress(gradient, carried):
    corrected = gradient + carried
    sent = corrected.to(torch.float16)
    return sent, corrected - sent.float()


def program():
    torch.manual_seed(0)
    compiled = torch.compile(compress)
    carried = torch.zeros(64)
    for _ in range(3):
        _, carried = compiled(torch.randn(64), carried)
        print(carried.abs().max())


if __name__ == "__main__":
    program()
