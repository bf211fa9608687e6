"""Scores a bag of instances by a soft maximum over those that are present."""

import torch
from torch import nn

torch._dynamo.config.capture_dynamic_output_shape_ops = True


class BagScorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = nn.Sequential(nn.Linear(5, 8), nn.Tanh())
        self.classify = nn.Linear(8, 3)

    def pool(self, hidden, sharpness):
        average = hidden.mean(dim=0)
        sharpened = hidden * sharpness
        peak = sharpened.logsumexp(dim=0) / sharpness
        return 0.5 * (average + peak)

    def forward(self, bag, *, sharpness=4):
        instances = bag["features"][bag["present"]]
        hidden = self.encode(instances)
        pooled = self.pool(hidden, sharpness)
        return self.classify(pooled).softmax(dim=-1)


def program():
    torch.manual_seed(0)
    compiled = torch.compile(BagScorer().eval(), fullgraph=True)
    with torch.no_grad():
        for count in (9, 13):
            compiled({"features": torch.randn(count, 5), "present": torch.arange(count) % 3 != 0}, sharpness=2)


if __name__ == "__main__":
    program()
