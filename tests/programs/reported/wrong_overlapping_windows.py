"""Fades one window of a track in place and mixes it with a window a fixed hop later."""

import torch


def fade_and_mix(current, following):
    current.mul_(0.5)
    return current + following


def program():
    torch.manual_seed(0)
    compiled = torch.compile(fade_and_mix)
    for hop in (16, 8, 4):
        track = torch.randn(32)
        print(compiled(track[:8], track[hop : hop + 8]))


if __name__ == "__main__":
    program()
