"""Tell which bays of a car park are taken, from one camera frame and the bays' boxes."""

import torch
import torch.nn.functional as F
from torch import nn


class BayClassifier(nn.Module):
    def __init__(self, width=8):
        super().__init__()
        self.backbone = nn.Sequential(
            nn.Conv2d(3, width, 3, padding=1), nn.ReLU(), nn.Conv2d(width, width, 3, padding=1), nn.ReLU()
        )
        self.head = nn.Linear(width, 1)

    def forward(self, frame, boxes):
        features = self.backbone(frame)[0]
        bays = []
        for left, top, right, bottom in boxes.tolist():
            crop = features[:, top:bottom, left:right]
            bays.append(F.adaptive_avg_pool2d(crop, 1).flatten())
        return self.head(torch.stack(bays)).squeeze(1)
