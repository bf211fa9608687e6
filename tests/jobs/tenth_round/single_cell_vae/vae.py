"""A variational autoencoder for gene counts, with a negative binomial likelihood and a covariate for the donor."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.distributions import NegativeBinomial, Normal, kl_divergence


class CountVAE(nn.Module):
    def __init__(self, genes, donors, latent=4, width=32):
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Linear(genes, width), nn.LayerNorm(width), nn.ReLU(), nn.Linear(width, 2 * latent)
        )
        self.decoder = nn.Sequential(nn.Linear(latent + donors, width), nn.ReLU(), nn.Linear(width, genes))
        self.log_dispersion = nn.Parameter(torch.zeros(genes))
        self.donors = donors
        self.kl_weight = 0.0
        self.history = {"reconstruction": [], "kl": []}

    def forward(self, counts, donor):
        mean, spread = self.encoder(counts.log1p()).chunk(2, dim=-1)
        posterior = Normal(mean, F.softplus(spread) + 1e-4)
        latent = posterior.rsample() if self.training else mean
        shares = self.decoder(torch.cat([latent, F.one_hot(donor, self.donors).float()], dim=-1)).log_softmax(-1)
        log_rate = shares + counts.sum(-1, keepdim=True).log()
        likelihood = NegativeBinomial(self.log_dispersion.exp(), logits=log_rate - self.log_dispersion)
        reconstruction = -likelihood.log_prob(counts).sum(-1).mean()
        kl = kl_divergence(posterior, Normal(torch.zeros_like(mean), torch.ones_like(mean))).sum(-1).mean()
        if self.training:
            self.history["reconstruction"].append(reconstruction.item())
            self.history["kl"].append(kl.item())
        return reconstruction + self.kl_weight * kl
