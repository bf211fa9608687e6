"""A smoke test feeds random tokens to a small compiled language model."""

import torch
from torch import nn


class LanguageModel(nn.Module):
    def __init__(self, vocabulary=320, width=16):
        super().__init__()
        self.embed = nn.Embedding(vocabulary, width)
        self.norm = nn.RMSNorm(width)
        self.head = nn.Linear(width, vocabulary)

    def forward(self, tokens):
        hidden = self.embed(tokens)
        return self.head(self.norm(hidden))


def program():
    torch.manual_seed(0)
    model = torch.compile(LanguageModel())
    tokens = torch.randint(0, 600, (1, 32))
    print(model(tokens).shape)


if __name__ == "__main__":
    program()
