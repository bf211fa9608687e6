"""Sums scores that are keyed by the ids of users."""

import torch


def total(scores):
    result = 0
    for _, score in scores.items():
        result = result + score * 2
    return result


def program():
    torch.manual_seed(0)
    compiled = torch.compile(total, backend="eager")
    for user in range(100, 111):
        compiled({user: torch.ones(3)})


if __name__ == "__main__":
    program()
