"""Blocks are compiled one by one and get the document boundaries of each packed batch."""

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(8, 8)

    def forward(self, hidden, boundaries, longest):
        places = torch.arange(len(hidden))
        document = (places[:, None] >= boundaries[None, 1:]).sum(1)
        near = (places[:, None] - places[None]).abs() < longest
        visible = (document[:, None] == document[None]) & near
        scores = (self.project(hidden) @ hidden.T).masked_fill(~visible, -1e9)
        return hidden + scores.softmax(-1) @ hidden


def program():
    torch.manual_seed(0)
    blocks = [Block() for _ in range(2)]
    for block in blocks:
        block.compile(backend="eager")
    for lengths in ([8, 24], [20, 12], [4, 10, 18], [32], [8, 8, 7, 9], [5, 27]):
        extras = {"boundaries": torch.tensor([0, *lengths]).cumsum(0), "longest": max(lengths)}
        hidden = torch.randn(32, 8, requires_grad=True)
        for block in blocks:
            hidden = block(hidden, **extras)
        hidden.mean().backward()


if __name__ == "__main__":
    program()
