import torch
import torch.nn.functional as F
from torch import nn

FOOTPRINT = 3


class PlacementPolicy(nn.Module):
    """Picks the cell of each pallet's height map on which the next carton goes, or -1 if the pallet is full."""

    def __init__(self, width=8, max_height=6.0, min_support=0.6):
        super().__init__()
        self.max_height = max_height
        self.min_support = min_support
        self.surface = nn.Sequential(nn.Conv2d(1, width, FOOTPRINT), nn.ReLU())
        self.carton = nn.Linear(2, width)
        self.score = nn.Conv2d(width, 1, 1)

    def feasible(self, heights, carton_height):
        patches = F.unfold(heights, FOOTPRINT)
        rest = patches.amax(dim=1)
        support = (patches >= rest[:, None] - 0.05).float().mean(dim=1)
        return (support >= self.min_support) & (rest + carton_height[:, None] <= self.max_height), rest

    def forward(self, heights, cartons):
        assert (cartons > 0).all(), "a carton needs a height and a weight"
        pallets = len(heights)
        allowed, rest = self.feasible(heights, cartons[:, 0])
        features = self.surface(heights / self.max_height) * self.carton(cartons).sigmoid()[:, :, None, None]
        logits = self.score(features).view(pallets, -1) - rest * cartons[:, 1:]

        cell = torch.full((pallets,), -1)
        confidence = torch.zeros(pallets)
        for pallet in range(pallets):
            candidates = allowed[pallet].nonzero().squeeze(1)
            if candidates.numel() == 0:
                continue
            best = logits[pallet, candidates].softmax(dim=0).max(dim=0)
            cell[pallet] = candidates[best.indices]
            confidence[pallet] = best.values
        return cell, confidence
