"""Train a tiny language model that picks its loss from its configuration."""

import logging
from types import SimpleNamespace

import torch
from torch import nn

log = logging.getLogger("modeling")


def next_token_loss(logits, ids):
    return nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1), ids[:, 1:].flatten())


LOSSES = {"causal": next_token_loss}


class LanguageModel(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config = config
        self.embed = nn.Embedding(config.vocabulary, 16)
        self.head = nn.Linear(16, config.vocabulary)

    @property
    def criterion(self):
        name = self.config.objective
        if name not in LOSSES:
            log.warning("objective %s is unknown, so the causal loss is used", name)
            name = "causal"
        return LOSSES[name]

    def forward(self, ids):
        logits = self.head(self.embed(ids).tanh())
        return self.criterion(logits, ids)


model = LanguageModel(SimpleNamespace(vocabulary=40, objective=None))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
model = torch.compile(model, backend="aot_eager")
for _ in range(3):
    loss = model(torch.randint(40, (2, 10)))
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
print("done")
