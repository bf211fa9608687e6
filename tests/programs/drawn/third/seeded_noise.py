"""A function seeds the default generator so that its noise is the same in every mode."""

import torch


def jitter(points):
    torch.manual_seed(7)
    noise = torch.rand(points.shape)
    return points + noise


def program():
    points = torch.zeros(4)
    print("eager   ", jitter(points))
    print("compiled", torch.compile(jitter)(points))


if __name__ == "__main__":
    program()
