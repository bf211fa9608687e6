"""Compares the positive scores with their anchors: one anchor each, or a single anchor for all."""

import torch


def margin(scores, labels):
    positives = scores[labels == 1]
    anchors = scores[labels == 2]
    gaps = positives - anchors
    return gaps.relu().sum()


def program():
    torch.manual_seed(0)
    compiled = torch.compile(margin, fullgraph=True)
    for labels in ([1, 2, 1, 2, 0, 0], [1, 1, 1, 2, 2, 2], [1, 1, 1, 2, 0, 0]):
        print(compiled(torch.randn(6), torch.tensor(labels)))


if __name__ == "__main__":
    program()
