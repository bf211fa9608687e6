"""Prints within a context manager of its own."""

import torch


class Section:
    def __enter__(self):
        return self

    def __exit__(self, *error):
        return False


def encode(signal):
    with Section():
        hidden = signal.sin()
        print(hidden.shape, end="")
        return hidden.cos()


def program():
    torch.manual_seed(0)
    torch.compile(encode, backend="eager")(torch.ones(3))


if __name__ == "__main__":
    program()
