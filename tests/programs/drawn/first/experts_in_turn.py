"""A mixture of experts sorts its tokens and runs each expert on its share."""

import torch
from torch import nn


class Mixture(nn.Module):
    def __init__(self, width=8, experts=4):
        super().__init__()
        self.router = nn.Linear(width, experts)
        self.weights = nn.Parameter(torch.randn(experts, width, width) / width)

    def run_experts(self, tokens, counts):
        shares = tokens.split(counts.tolist())
        return torch.cat([(share @ self.weights[index]).relu() for index, share in enumerate(shares)])

    def forward(self, tokens):
        gate, choice = self.router(tokens).softmax(-1).max(-1)
        order = choice.argsort()
        counts = nn.functional.one_hot(choice, len(self.weights)).sum(0)
        mixed = self.run_experts(tokens[order], counts)
        return tokens + mixed[order.argsort()] * gate[:, None]


def program():
    torch.manual_seed(0)
    model = torch.compile(Mixture(), backend="aot_eager")
    tokens = torch.randn(32, 8)
    for _ in range(2):
        loss = model(tokens).square().mean()
        loss.backward()
        print(loss.item())


if __name__ == "__main__":
    program()
