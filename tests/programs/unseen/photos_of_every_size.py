"""Cuts photos of many heights into strips."""

import torch


def brightest_strip(photo):
    tiles = photo.split(4, dim=2)
    return torch.stack([tile.mean() for tile in tiles]).max()


def program():
    torch.manual_seed(0)
    compiled = torch.compile(brightest_strip, backend="eager")
    for height in range(8, 60, 4):
        compiled(torch.rand(1, 3, height, 6))


if __name__ == "__main__":
    program()
