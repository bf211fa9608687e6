"""An embedding model is compiled in place, and its encode method runs the batches."""

import torch
from torch import nn


class Embedder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(50, 8)
        self.project = nn.Linear(8, 8)

    def forward(self, tokens):
        return nn.functional.normalize(self.project(self.words(tokens)).mean(1), dim=-1)

    @torch.no_grad()
    def encode(self, sentences, batch_size=4):
        vectors = []
        for batch in sentences.split(batch_size):
            vectors.append(self.forward(batch))
        return torch.cat(vectors)


def program():
    torch.manual_seed(0)
    model = Embedder().eval()
    model.compile(dynamic=True)
    print(model.encode(torch.randint(0, 50, (12, 6))).shape)


if __name__ == "__main__":
    program()
