"""Makes a canvas as large as the largest image."""

import torch


def blank(sides):
    canvas = torch.zeros(list(sides.amax(0)))
    return canvas + 1


def program():
    torch.manual_seed(0)
    torch.compile(blank, backend="eager")(torch.tensor([[2, 3], [4, 1]]))


if __name__ == "__main__":
    program()
