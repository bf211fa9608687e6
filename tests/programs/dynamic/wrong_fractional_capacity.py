"""Caps the load of each expert at its fair share of the tokens."""

import torch
import torch.nn.functional as F
from torch import nn


class Router(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = nn.Linear(5, 4)

    def load(self, scores):
        chosen = F.one_hot(scores.argmax(dim=1), 4)
        return chosen.sum(dim=0)

    def forward(self, tokens):
        scores = self.gate(tokens)
        counts = self.load(scores)
        capacity = tokens.size(0) / 4
        served = counts.clamp(max=capacity)
        confidence = scores.softmax(dim=1).mean(dim=0)
        return served * confidence


def program():
    torch.manual_seed(0)
    compiled = torch.compile(Router().eval())
    with torch.no_grad():
        for count in (10, 12, 16, 14):
            compiled(torch.randn(count, 5))


if __name__ == "__main__":
    program()
