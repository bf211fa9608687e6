"""Adds learned positions to sequences that are declared to be up to 512 tokens long."""

import torch
from torch import nn


class Positions(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(torch.randn(128, 8))

    def forward(self, tokens):
        scaled = tokens * 8**0.5
        positions = self.table[: tokens.size(1)]
        return scaled + positions


def program():
    torch.manual_seed(0)
    compiled = torch.compile(Positions())
    for length in (20, 100):
        tokens = torch.randn(2, length, 8)
        torch._dynamo.mark_dynamic(tokens, 1, min=4, max=512)
        with torch.no_grad():
            print(compiled(tokens).shape)


if __name__ == "__main__":
    program()
