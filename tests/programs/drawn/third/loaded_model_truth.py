"""A music service checks that its model is loaded before it serves a request."""

import torch
from torch import nn


class Composer(nn.Module):
    def __init__(self):
        super().__init__()
        self.out = nn.Linear(8, 8)

    def forward(self, style):
        return self.out(style).tanh()


class Service:
    def __init__(self):
        self.model = None

    def load(self):
        self.model = torch.compile(Composer())

    def serve(self, style):
        if not self.model:
            return "no model is loaded"
        return self.model(style)


def program():
    service = Service()
    service.load()
    print(service.serve(torch.randn(1, 8)))


if __name__ == "__main__":
    program()
