"""An expert layer notes its token count on a helper object, inside a checkpointed and compiled block."""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class Sharder:
    def __init__(self):
        self.tokens = None

    def split(self, scores):
        self.tokens = scores.shape[0]
        return scores[: self.tokens // 2]


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.router = nn.Linear(8, 4)
        self.sharder = Sharder()

    def route(self, hidden):
        return self.sharder.split(self.router(hidden).softmax(-1))

    def forward(self, hidden):
        return checkpoint(self.route, hidden, use_reentrant=False)


def program():
    model = torch.compile(Experts(), backend="aot_eager", fullgraph=True)
    model(torch.randn(6, 8)).square().sum().backward()


if __name__ == "__main__":
    program()
