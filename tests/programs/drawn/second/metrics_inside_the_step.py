"""A source detector is compiled whole, with the step that also updates its detection metric."""

import torch
from torch import nn


class Recall:
    def __init__(self):
        self.total = torch.zeros(())

    def update(self, found, present):
        if present.any():
            self.total += (found & present).sum() / present.sum()


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.tiles = nn.Conv2d(1, 1, 4, stride=4)
        self.recall = Recall()

    def forward(self, sky, present):
        logits = self.tiles(sky)
        self.recall.update(logits.detach() > 0, present)
        return nn.functional.binary_cross_entropy_with_logits(logits, present.float())


def program():
    torch.manual_seed(0)
    detector = torch.compile(Detector(), backend="aot_eager")
    for _ in range(2):
        loss = detector(torch.randn(2, 1, 16, 16), torch.rand(2, 1, 4, 4) > 0.5)
        loss.backward()
        print(loss.item())


if __name__ == "__main__":
    program()
