"""A small residual network with stochastic depth, and the asymmetric loss for multi-label data."""

import random

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, width, survival):
        super().__init__()
        self.survival = survival
        self.body = nn.Sequential(
            nn.Conv2d(width, width, 3, padding=1),
            nn.GroupNorm(4, width),
            nn.SiLU(),
            nn.Conv2d(width, width, 1),
        )

    def forward(self, x):
        if not self.training:
            return x + self.survival * self.body(x)
        if random.random() > self.survival:
            return x
        return x + self.body(x)


class DefectNet(nn.Module):
    def __init__(self, classes, width=16, depth=3, last_survival=0.6):
        super().__init__()
        self.stem = nn.Conv2d(3, width, 4, stride=4)
        self.blocks = nn.Sequential(*(Block(width, 1 - (i + 1) / depth * (1 - last_survival)) for i in range(depth)))
        self.head = nn.Linear(width, classes)

    def forward(self, frames):
        return self.head(self.blocks(self.stem(frames)).mean((2, 3)))


class AsymmetricLoss(nn.Module):
    def __init__(self, gamma_negative=2, margin=0.05):
        super().__init__()
        self.gamma_negative, self.margin = gamma_negative, margin

    def forward(self, logits, targets):
        positive = logits.sigmoid()
        negative = (1 - positive + self.margin).clamp(max=1)
        loss = targets * positive.clamp(min=1e-8).log()
        loss = loss + (1 - targets) * (1 - negative) ** self.gamma_negative * torch.log(negative)
        return -loss.mean()
