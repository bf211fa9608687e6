"""Reports the length of each clip, rounded to tens, beside its energy."""

import torch


def describe(frames):
    nominal = round(frames.size(1), -1)
    energy = frames.square().mean(1)
    lengths = frames.new_ones(frames.size(0)) * nominal
    return energy, lengths


def program():
    torch.manual_seed(0)
    compiled = torch.compile(describe)
    for length in (20, 30, 47):
        print(compiled(torch.randn(2, length))[1])


if __name__ == "__main__":
    program()
