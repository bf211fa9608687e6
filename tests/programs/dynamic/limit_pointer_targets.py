"""Computes the loss of a pointer network over inputs of growing length."""

import torch
import torch.nn.functional as F


def smoothed_targets(positions, length):
    exact = F.one_hot(positions, length).float()
    return 0.9 * exact + 0.1 / length


def pointer_loss(logits, positions):
    length = logits.size(1)
    centred = logits - logits.amax(dim=1, keepdim=True)
    log_probabilities = centred.log_softmax(dim=1)
    targets = smoothed_targets(positions, length)
    return -(targets * log_probabilities).sum(dim=1)


def program():
    torch.manual_seed(0)
    compiled = torch.compile(pointer_loss, dynamic=True)
    for length in range(5, 15):
        compiled(torch.randn(3, length), torch.randint(length, (3,)))


if __name__ == "__main__":
    program()
