"""From the second step on, weighs a loss by the size of its gradient."""

import torch
from torch import nn


def make_decoder():
    return nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.Linear(4, 4))


def program():
    torch.manual_seed(0)
    decoder = make_decoder()
    compiled = torch.compile(decoder)
    for step in range(2):
        loss = compiled(torch.randn(3, 4)).square().mean()
        if step:
            (pull,) = torch.autograd.grad(loss, decoder[2].weight, retain_graph=True)
            loss = loss / pull.norm()
        loss.backward()


if __name__ == "__main__":
    program()
