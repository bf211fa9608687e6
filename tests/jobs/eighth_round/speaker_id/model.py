"""A small x-vector network with an additive angular margin head."""

import math

import torch
from torch import nn
from torch.nn import functional as F


class Encoder(nn.Module):
    def __init__(self, mels, width=32, size=16):
        super().__init__()
        self.frames = nn.Sequential(
            nn.Conv1d(mels, width, 5),
            nn.ReLU(),
            nn.BatchNorm1d(width),
            nn.Conv1d(width, width, 3, dilation=2),
            nn.ReLU(),
            nn.BatchNorm1d(width),
        )
        self.embedding = nn.Linear(2 * width, size)

    def forward(self, features):
        frames = self.frames(features)
        spread = (frames.var(dim=2) + 1e-5).sqrt()
        return F.normalize(self.embedding(torch.cat([frames.mean(dim=2), spread], dim=1)))


class AngularMargin(nn.Module):
    def __init__(self, size, speakers, scale=16.0):
        super().__init__()
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(speakers, size)))
        self.scale = scale
        self.margin = 0.0

    def forward(self, embeddings, speakers):
        cosine = F.linear(embeddings, F.normalize(self.weight))
        sine = (1 - cosine**2).clamp(min=1e-6).sqrt()
        shifted = cosine * math.cos(self.margin) - sine * math.sin(self.margin)
        # Beyond pi the cosine rises again, so use a linear penalty there.
        linear = cosine - self.margin * math.sin(math.pi - self.margin)
        shifted = torch.where(cosine > math.cos(math.pi - self.margin), shifted, linear)
        target = F.one_hot(speakers, len(self.weight)).bool()
        loss = F.cross_entropy(self.scale * torch.where(target, shifted, cosine), speakers)
        return loss, (cosine.argmax(dim=1) == speakers).sum()


class SpeakerNet(nn.Module):
    def __init__(self, mels, speakers):
        super().__init__()
        self.encoder = Encoder(mels)
        self.head = AngularMargin(self.encoder.embedding.out_features, speakers)

    def forward(self, features, speakers):
        return self.head(self.encoder(features), speakers)
