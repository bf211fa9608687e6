"""Softens logits with a temperature that a table holds, and that the loop lowers."""

import torch
from torch import nn


class Soften(nn.Module):
    def __init__(self):
        super().__init__()
        self.schedule = {"phases": [{"temperature": 2.0}]}

    def forward(self, logits):
        return nn.functional.softplus(logits, beta=self.schedule["phases"][0]["temperature"])


model = Soften()
compiled = torch.compile(model, backend="aot_eager")
for _ in range(4):
    print(round(compiled(torch.ones(3)).sum().item(), 3))
    model.schedule["phases"][0]["temperature"] *= 0.5
