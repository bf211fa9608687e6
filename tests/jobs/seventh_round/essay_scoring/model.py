from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn

TRAITS = ("content", "organisation", "language")
LEVELS = 4
UNRATED = -1


@dataclass
class Scores:
    levels: torch.Tensor
    loss: torch.Tensor | None = None


def corn_loss(logits, levels):
    """Ordinal loss: threshold k is trained on the essays that reached level k."""
    total, examples = 0.0, 0
    for k in range(LEVELS - 1):
        reached = levels >= k
        if not reached.any():
            continue
        passed = (levels[reached] > k).float()
        total = total + F.binary_cross_entropy_with_logits(logits[reached, k], passed, reduction="sum")
        examples += len(passed)
    return total / max(examples, 1)


class EssayScorer(nn.Module):
    def __init__(self, vocab_size, width=24):
        super().__init__()
        self.embed = nn.Embedding(vocab_size, width, padding_idx=0)
        self.mix = nn.Linear(width, width)
        self.attend = nn.Linear(width, 1, bias=False)
        self.heads = nn.ModuleDict({trait: nn.Linear(width, LEVELS - 1) for trait in TRAITS})

    def forward(self, tokens, ratings=None):
        words = torch.tanh(self.mix(self.embed(tokens)))
        weights = self.attend(words).masked_fill((tokens == 0).unsqueeze(-1), -1e4).softmax(1)
        essay = (weights * words).sum(1)
        logits = {trait: head(essay) for trait, head in self.heads.items()}
        levels = torch.stack([(each.sigmoid().cumprod(-1) > 0.5).sum(-1) for each in logits.values()], -1)
        if ratings is None:
            return Scores(levels)
        loss = sum(corn_loss(logits[trait], ratings[:, i]) for i, trait in enumerate(TRAITS))
        return Scores(levels, loss / len(TRAITS))
