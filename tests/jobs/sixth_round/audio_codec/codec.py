import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn


class Quantizer(nn.Module):
    """A codebook that follows the moving average of the frames assigned to each code."""

    def __init__(self, codes=16, dim=8, decay=0.9, min_usage=0.5):
        super().__init__()
        self.codes, self.decay, self.min_usage = codes, decay, min_usage
        self.register_buffer("codebook", 0.2 * torch.randn(codes, dim))
        self.register_buffer("usage", torch.ones(codes))
        self.register_buffer("totals", self.codebook.clone())

    @torch.no_grad()
    def update(self, frames, assigned):
        counts, sums = assigned.sum(dim=0), assigned.T @ frames
        if dist.is_initialized():
            dist.all_reduce(counts)
            dist.all_reduce(sums)
        self.usage.lerp_(counts, 1 - self.decay)
        self.totals.lerp_(sums, 1 - self.decay)

        dead = self.usage < self.min_usage
        if dead.any():
            fresh = frames[: self.codes].clone()
            if dist.is_initialized():
                dist.broadcast(fresh, src=0)
            self.totals[dead] = fresh[dead]
            self.usage[dead] = 1.0
        self.codebook.copy_(self.totals / self.usage[:, None])

    def forward(self, latents):
        frames = latents.flatten(0, 1)
        indices = (frames[:, None] - self.codebook).pow(2).sum(dim=-1).argmin(dim=1)
        quantized = self.codebook[indices].view_as(latents)
        if self.training:
            self.update(frames, F.one_hot(indices, self.codes).float())
        return latents + (quantized - latents).detach(), indices, F.mse_loss(latents, quantized)


class Codec(nn.Module):
    def __init__(self, hop=8, dim=8):
        super().__init__()
        self.encoder = nn.Conv1d(1, dim, 2 * hop, stride=hop, padding=hop // 2)
        self.quantizer = Quantizer(dim=dim)
        self.decoder = nn.ConvTranspose1d(dim, 1, 2 * hop, stride=hop, padding=hop // 2)

    def forward(self, audio):
        quantized, indices, commitment = self.quantizer(torch.tanh(self.encoder(audio)).transpose(1, 2))
        return self.decoder(quantized.transpose(1, 2)), indices, commitment
