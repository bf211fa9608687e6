import torch
import torch.nn.functional as F
from torch import nn


class KeywordSpotter(nn.Module):
    """Raw audio in, keyword log-probabilities out."""

    def __init__(self, keywords=6, frame=40, width=16):
        super().__init__()
        self.frame = frame
        self.frontend = nn.Conv1d(1, width, frame, stride=frame)
        self.body = nn.Sequential(nn.Conv1d(width, width, 3, padding=1), nn.BatchNorm1d(width), nn.ReLU())
        self.classifier = nn.Linear(width, keywords)

    def normalize(self, audio):
        peak = audio.abs().max()
        if peak > 1.0:  # some microphones do not deliver audio in [-1, 1]
            audio = audio / peak
        return audio - audio.mean(dim=-1, keepdim=True)

    def forward(self, audio):
        x = self.frontend(self.normalize(audio)[:, None]).abs().log1p()
        x = self.body(x).mean(-1)
        rows = [self.classifier(x[i]) for i in range(len(x))]
        return F.log_softmax(torch.stack(rows), dim=-1)
