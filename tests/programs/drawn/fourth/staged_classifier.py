import torch
from torch import nn


@torch.compiler.disable
def calibrate(scores):
    return scores - scores.median()


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Linear(8, 8)
        self.head = nn.Linear(8, 3)

    def forward(self, x):
        h = calibrate(self.body(x))
        return self.head(h.relu())


model = torch.compile(Classifier(), fullgraph=True, backend="eager")
print(model(torch.randn(4, 8)).shape)
