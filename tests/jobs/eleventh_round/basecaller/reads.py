"""Simulated nanopore reads: each base holds the current at its own level for a few samples."""

import torch
from torch.nn.utils.rnn import pad_sequence

LEVELS = torch.tensor([0.0, -1.2, -0.4, 0.5, 1.3])


def simulate(count, seed):
    rng = torch.Generator().manual_seed(seed)
    reads = []
    for _ in range(count):
        bases = torch.randint(1, 5, (int(torch.randint(8, 20, (), generator=rng)),), generator=rng)
        current = LEVELS[bases].repeat_interleave(torch.randint(5, 9, bases.shape, generator=rng))
        offset = 90 + 5 * torch.randn((), generator=rng)
        reads.append((offset + 12 * (current + 0.1 * torch.randn(current.shape, generator=rng)), bases))
    return reads


def collate(reads):
    signals, bases = zip(*reads, strict=True)
    return {
        "signal": pad_sequence(signals, batch_first=True),
        "lengths": torch.tensor([len(each) for each in signals]),
        "bases": pad_sequence(bases, batch_first=True),
    }
