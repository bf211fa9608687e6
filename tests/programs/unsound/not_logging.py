
import sys

import torch


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("scale", torch.ones(()))

    def error_backoff(self):
        self.scale.mul_(0.5)

    def forward(self, x):
        if x.abs().max() > 100:
            self.error_backoff()
        return x * self.scale


g = torch.compile(Model(), backend="eager")
print(g(torch.full((2,), 1000.0 if len(sys.argv) > 1 else 1.0)))
