"""A trainer looks at the first stage of a sequential encoder that was handed to it compiled."""

import torch
from torch import nn


class SentenceEncoder(nn.Sequential):
    def __init__(self):
        super().__init__(nn.EmbeddingBag(30, 8), nn.Linear(8, 4))

    def forward(self, words):
        for stage in self:
            words = stage(words)
        return words


def prepare_loss(model):
    if isinstance(model[0], nn.EmbeddingBag):
        return nn.CosineEmbeddingLoss()
    return nn.MSELoss()


def program():
    model = torch.compile(SentenceEncoder())
    print(prepare_loss(model))


if __name__ == "__main__":
    program()
