"""Carries the state of a one-pole filter across blocks of samples."""

from dataclasses import dataclass

import torch


@dataclass
class Block:
    samples: torch.Tensor
    state: torch.Tensor


def forced_response(samples):
    ages = torch.arange(samples.size(1) - 1, -1, -1)
    taps = torch.pow(-0.5, ages)
    return (samples * taps).sum(dim=1)


def advance(block):
    length = block.samples.size(1)
    centred = block.samples - block.samples.mean(dim=1, keepdim=True)
    leak = 0.99**length
    carried = (-0.5) ** length
    state = block.state * carried + forced_response(centred)
    return state * leak


def program():
    torch.manual_seed(0)
    compiled = torch.compile(advance)
    state = torch.zeros(3)
    for length in (8, 8, 5):
        state = compiled(Block(torch.randn(3, length), state))


if __name__ == "__main__":
    program()
