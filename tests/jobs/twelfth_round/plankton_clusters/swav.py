import logging

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

log = logging.getLogger(__name__)


@torch.no_grad()
def sinkhorn(scores, epsilon=0.1, tolerance=0.02, max_rounds=6):
    """Soft assignments that spread the images of all ranks evenly over the prototypes."""
    plan = torch.exp(scores / epsilon).t()
    clusters, images = plan.size(0), plan.size(1) * dist.get_world_size()
    for _ in range(max_rounds):
        mass = plan.sum(dim=1, keepdim=True)
        dist.all_reduce(mass)
        if (mass * clusters - 1).abs().max() < tolerance:
            break
        plan = plan / (mass * clusters)
        plan = plan / (plan.sum(dim=0, keepdim=True) * images)
    else:
        log.debug("sinkhorn stopped after %d rounds", max_rounds)
    return (plan * images).t()


class SwAV(nn.Module):
    def __init__(self, clusters=6, width=16, queue_length=32, temperature=0.2):
        super().__init__()
        self.temperature = temperature
        self.encoder = nn.Sequential(
            nn.Conv2d(1, width, 3, stride=2, padding=1),
            nn.GroupNorm(4, width),
            nn.ReLU(),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(width, width),
            nn.BatchNorm1d(width, momentum=0.6, affine=False),
        )
        self.prototypes = nn.Parameter(torch.randn(clusters, width))
        self.register_buffer("queue", F.normalize(torch.randn(queue_length, width), dim=1))
        self.register_buffer("queue_head", torch.zeros((), dtype=torch.long))

    def embed(self, images):
        return F.normalize(self.encoder(images), dim=1)

    def score(self, embeddings):
        return embeddings @ F.normalize(self.prototypes, dim=1).t()

    @torch.no_grad()
    def enqueue(self, embeddings):
        head = int(self.queue_head)
        self.queue[head : head + len(embeddings)] = embeddings
        self.queue_head.fill_((head + len(embeddings)) % len(self.queue))

    def forward(self, views):
        embeddings = [self.embed(view) for view in views]
        with torch.no_grad():
            codes = sinkhorn(self.score(torch.cat([embeddings[0], self.queue])))[: len(views[0])]
        losses = [F.cross_entropy(self.score(each) / self.temperature, codes) for each in embeddings[1:]]
        self.enqueue(embeddings[0])
        return torch.stack(losses).mean()
