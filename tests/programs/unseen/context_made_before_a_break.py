"""Makes a context before a print, and enters it afterwards."""

import torch


def score(hidden):
    quiet = torch.no_grad()
    print("scoring", end="")
    with quiet:
        return hidden.sum()


def program():
    torch.manual_seed(0)
    torch.compile(score, backend="eager")(torch.ones(3))


if __name__ == "__main__":
    program()
