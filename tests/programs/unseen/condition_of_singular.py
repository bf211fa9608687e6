"""The condition number of a matrix that is singular."""

import torch


def condition(slopes):
    angles = slopes.arctan()
    return torch.linalg.cond(angles)


def program():
    torch.manual_seed(0)
    inputs = (torch.ones(2, 2),)
    print(torch.compile(condition)(*inputs), "and in eager mode", condition(*inputs))


if __name__ == "__main__":
    program()
