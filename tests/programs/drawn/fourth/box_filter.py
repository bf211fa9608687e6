import torch
from torch import nn


def spread(boxes, labels):
    if boxes.numel() == 0:
        return boxes
    return boxes + labels[:, None] * (boxes.max() + 1)


class Proposals(nn.Module):
    def __init__(self):
        super().__init__()
        self.score = nn.Linear(4, 1)

    def forward(self, boxes, labels):
        confident = self.score(boxes).squeeze(1).sigmoid() > 0.2
        return spread(boxes[confident], labels[confident])


torch.manual_seed(0)
model = Proposals().eval()
example = (torch.rand(10, 4), torch.randint(3, (10,)))
print(model(*example).shape)
print(torch.export.export(model, example).module()(*example).shape)
