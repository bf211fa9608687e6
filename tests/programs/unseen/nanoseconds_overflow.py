"""Turns a row of seconds into nanoseconds."""

import torch


def ticks(start):
    seconds = torch.arange(9)
    return start + seconds * 1_000_000_000


def program():
    torch.manual_seed(0)
    inputs = (torch.tensor(5),)
    print(torch.compile(ticks)(*inputs), "and in eager mode", ticks(*inputs))


if __name__ == "__main__":
    program()
