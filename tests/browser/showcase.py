"""A program with something for every view, and with text that would do harm if a page took it for markup."""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(8)
        self.proj = nn.Linear(8, 8)

    def forward(self, x):
        return x + self.proj(self.norm(x)).relu()  # </script><img src=x onerror="document.title='harm'"> <!-- & \N


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.Sequential(Block(), Block())

    def forward(self, größe, repeats):
        hidden = self.blocks(größe)
        hidden = checkpoint(torch.tanh, hidden, use_reentrant=False)
        ordered = hidden.sort(dim=0).values
        torch._dynamo.graph_break()
        return ordered.reshape(-1)[: größe.size(0) * 2] * repeats


def program():
    torch.manual_seed(0)
    model = torch.compile(Net())
    for batch in (4, 6, 10):
        model(torch.randn(batch, 8), 3).sum().backward()
