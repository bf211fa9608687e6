"""Stop and resume the training of a translation model."""

import tempfile
from pathlib import Path

import torch
from torch import nn


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        self.source = nn.Embedding(20, 8)
        self.target = nn.Linear(8, 25)

    def forward(self, words):
        return self.target(self.source(words).tanh())


def session(checkpoint):
    model = Translator()
    if checkpoint.exists():
        model.load_state_dict(torch.load(checkpoint))
    model = torch.compile(model, backend="aot_eager")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    nn.functional.cross_entropy(model(torch.randint(20, (6,))), torch.randint(25, (6,))).backward()
    optimizer.step()
    torch.save(model.state_dict(), checkpoint)


with tempfile.TemporaryDirectory() as folder:
    for _ in range(2):
        session(Path(folder) / "latest.pt")
