"""Scores batches that arrive as dictionaries, with a compiled method and an optional argument left out."""

import torch


class Scorer:
    @torch.compile(backend="eager")
    def score(self, tokens, offset=None, mask=None):
        tokens = tokens if offset is None else tokens + offset
        return (tokens * mask).sum()


scorer = Scorer()
for length in (3, 5, 7):
    batch = {"mask": torch.arange(length) % 2, "tokens": torch.full((length,), 3.0)}
    print(scorer.score(**batch).item())
print(scorer.score(torch.ones(9), mask=torch.arange(9)).item())
