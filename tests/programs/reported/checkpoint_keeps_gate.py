"""Checkpoints a gated block on long sequences; the block keeps its last gate for plotting."""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.last_gate = None

    def forward(self, tokens):
        gate = tokens.sigmoid()
        self.last_gate = gate.detach()
        return tokens * gate


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = Gated()

    def forward(self, tokens):
        if tokens.size(0) > 64:
            return checkpoint(self.block, tokens, use_reentrant=False)
        return self.block(tokens)


def program():
    torch.manual_seed(0)
    compiled = torch.compile(Encoder(), fullgraph=True, dynamic=True)
    for length in (16, 48, 96):
        tokens = torch.randn(length, 8, requires_grad=True)
        compiled(tokens).sum().backward()


if __name__ == "__main__":
    program()
