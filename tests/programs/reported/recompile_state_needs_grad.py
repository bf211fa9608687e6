"""Unrolls a recurrent cell from a state of zeros."""

import torch
from torch import nn


class Cell(nn.Module):
    def __init__(self):
        super().__init__()
        self.decay = nn.Parameter(torch.full((8,), 0.5))

    def forward(self, frame, state):
        carried = state * self.decay
        return (frame + carried).tanh()


def program():
    torch.manual_seed(0)
    compiled = torch.compile(Cell())
    state = torch.zeros(4, 8)
    for frame in torch.randn(3, 4, 8):
        state = compiled(frame, state)
    print(state.sum())


if __name__ == "__main__":
    program()
