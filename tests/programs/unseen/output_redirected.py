"""Silences a noisy step."""

import contextlib

import torch


def step(hidden):
    hidden = hidden + 1
    with contextlib.redirect_stdout(None):
        return hidden * 2


def program():
    torch.manual_seed(0)
    torch.compile(step, backend="eager")(torch.ones(3))


if __name__ == "__main__":
    program()
