"""A language model is compiled in place and then asked to continue a prompt."""

import torch
from torch import nn


class Writer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(40, 8)
        self.head = nn.Linear(8, 40)

    def forward(self, tokens):
        return self.head(self.embed(tokens).mean(1).tanh())

    @torch.no_grad()
    def generate(self, tokens, count):
        for _ in range(count):
            scores = self.forward(tokens[:, -4:])
            tokens = torch.cat([tokens, scores.argmax(-1, keepdim=True)], 1)
        return tokens


def program():
    torch.manual_seed(0)
    model = Writer().eval()
    model.compile()
    print(model.generate(torch.tensor([[3, 1, 4, 15]]), 6))


if __name__ == "__main__":
    program()
