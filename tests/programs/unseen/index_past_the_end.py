"""Looks up a price that does not exist, which eager mode refuses."""

import torch


def look_up(prices):
    chosen = torch.tensor([7])
    return prices[chosen]


def program():
    torch.manual_seed(0)
    torch.compile(look_up)(torch.ones(0, 3))
    print("DIFFERS: eager mode raises here")


if __name__ == "__main__":
    program()
