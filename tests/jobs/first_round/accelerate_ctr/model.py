import logging

import torch
import torch.nn.functional as F
from torch import nn

logger = logging.getLogger(__name__)


class ClickModel(nn.Module):
    """Attends over what a user clicked before to score a candidate item."""

    def __init__(self, items, dense_features, width=16):
        super().__init__()
        self.items = nn.Embedding(items, width, padding_idx=0)
        self.mlp = nn.Sequential(nn.Linear(2 * width + dense_features, 32), nn.ReLU(), nn.Linear(32, 1))

    def forward(self, history, candidate, dense, label):
        if torch.isnan(dense).any():
            logger.debug("imputing missing dense features")
            dense = torch.nan_to_num(dense, nan=0.0)
        past, item = self.items(history), self.items(candidate)
        scores = torch.einsum("btd,bd->bt", past, item).masked_fill(history == 0, -1e4)
        interest = torch.einsum("bt,btd->bd", scores.softmax(-1), past)
        logit = self.mlp(torch.cat([interest, item, dense], dim=-1)).squeeze(-1)
        return {"loss": F.binary_cross_entropy_with_logits(logit, label), "logit": logit}
