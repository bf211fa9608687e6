"""Clamps weights in place in a model that is never trained."""

import torch
from torch import nn


class Weigh(nn.Module):
    def __init__(self):
        super().__init__()
        self.score = nn.Linear(3, 3)

    def forward(self, features):
        weights = self.score(features).exp()
        weights.clamp_(max=5.0)
        return weights


def program():
    torch.manual_seed(0)
    torch.compile(Weigh().eval(), backend="aot_eager")(torch.ones(2, 3))


if __name__ == "__main__":
    program()
