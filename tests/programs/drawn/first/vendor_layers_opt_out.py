"""A model is built from a vendor's layers, which keep the compiler out of their forward."""

import torch
from torch import nn


class VendorLinear(nn.Linear):
    @torch.compiler.disable
    def forward(self, hidden):
        return nn.functional.linear(hidden, self.weight, self.bias)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(8)
        self.up = VendorLinear(8, 16)
        self.down = VendorLinear(16, 8)

    def forward(self, hidden):
        wide = self.up(self.norm(hidden))
        narrow = self.down(nn.functional.gelu(wide))
        return hidden + narrow


def program():
    torch.manual_seed(0)
    model = torch.compile(Block(), backend="eager")
    for _ in range(2):
        print(model(torch.randn(4, 8)).sum())


if __name__ == "__main__":
    program()
