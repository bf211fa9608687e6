"""Compare a seeded training pass of a text classifier with its compiled twin."""

import torch
from torch import nn

classifier = nn.Sequential(nn.Linear(16, 32), nn.Dropout(0.3), nn.Linear(32, 2))
reviews = torch.linspace(-1, 1, 64).reshape(4, 16)

with torch.no_grad():
    torch.manual_seed(7)
    reference = classifier(reviews)
    torch.manual_seed(7)
    logits = torch.compile(classifier)(reviews)
print(f"largest difference: {(logits - reference).abs().max():.3f}")
