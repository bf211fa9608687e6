"""Returns a loss, and the spread of the scores for the log. One batch has scores that are all equal."""

import torch
from torch import nn


class Scorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.tensor([0.5, -1.0, 2.0]))

    def forward(self, x, target):
        scores = (x * self.weight).sum(1)
        variance = (scores - scores.mean()).square().mean()
        spread = variance.sqrt()
        return (scores - target).square().mean(), spread


def program():
    torch.manual_seed(0)
    model = Scorer()
    compiled = torch.compile(model)
    for x in (torch.randn(4, 3), torch.randn(4, 3), torch.ones(4, 3)):
        model.zero_grad()
        loss, spread = compiled(x, torch.zeros(4))
        loss.backward()
        print(spread.item(), model.weight.grad)


if __name__ == "__main__":
    program()
