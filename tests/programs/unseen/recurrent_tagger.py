"""Tags words with a GRU."""

import torch
from torch import nn


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.memory, self.tag = nn.Embedding(9, 4), nn.GRU(4, 4), nn.Linear(4, 2)

    def forward(self, words):
        states, _ = self.memory(self.embed(words))
        return self.tag(states)


def program():
    torch.manual_seed(0)
    torch.compile(Tagger(), backend="eager")(torch.randint(9, (5, 2)))


if __name__ == "__main__":
    program()
