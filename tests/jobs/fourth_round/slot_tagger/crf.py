"""A linear-chain conditional random field over batch-first emissions."""

import torch
from torch import nn


class CRF(nn.Module):
    def __init__(self, num_tags):
        super().__init__()
        self.start = nn.Parameter(torch.zeros(num_tags))
        self.transitions = nn.Parameter(0.1 * torch.randn(num_tags, num_tags))

    def forward(self, emissions, tags, mask):
        """The mean negative log likelihood of the tag sequences."""
        if not mask[:, 0].all():
            raise ValueError("every sequence needs at least one token")
        emitted = emissions.gather(2, tags.unsqueeze(-1)).squeeze(-1)
        moved = self.transitions[tags[:, :-1], tags[:, 1:]]
        gold = self.start[tags[:, 0]] + (emitted * mask).sum(1) + (moved * mask[:, 1:]).sum(1)

        alpha = self.start + emissions[:, 0]
        for t in range(1, emissions.size(1)):
            step = torch.logsumexp(alpha.unsqueeze(2) + self.transitions, dim=1) + emissions[:, t]
            alpha = torch.where(mask[:, t, None], step, alpha)
        return (torch.logsumexp(alpha, dim=1) - gold).mean()

    def decode(self, emissions, mask):
        """The best tag sequence of each row, as lists."""
        paths = []
        for row, length in zip(emissions, mask.sum(1).tolist(), strict=True):
            score, pointers = self.start + row[0], []
            for t in range(1, length):
                score, best = (score.unsqueeze(1) + self.transitions).max(0)
                score = score + row[t]
                pointers.append(best)
            path = [score.argmax().item()]
            for best in reversed(pointers):
                path.append(best[path[-1]].item())
            paths.append(path[::-1])
        return paths
