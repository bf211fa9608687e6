"""Fit a Gaussian process to crush tests of concrete mixes and pick the next mix to try."""

import logging
import math

import torch
from torch import nn

log = logging.getLogger("concrete")
INGREDIENTS = ("cement", "water", "fly_ash")


def crush_test(mixes):
    cement, water, fly_ash = mixes.unbind(1)
    return 2 * cement / (0.8 + water) + 0.4 * torch.sin(4 * fly_ash) - 1 + 0.05 * torch.randn_like(cement)


def stable_cholesky(matrix):
    identity = torch.eye(len(matrix), dtype=matrix.dtype)
    for jitter in (0.0, 1e-8, 1e-6, 1e-4):
        factor, info = torch.linalg.cholesky_ex(matrix + jitter * identity)
        if info == 0:
            return factor
        log.warning("covariance is not positive definite with jitter %g", jitter)
    raise RuntimeError("cannot factor the covariance")


class StrengthGP(nn.Module):
    def __init__(self):
        super().__init__()
        self.log_lengths = nn.Parameter(torch.zeros(len(INGREDIENTS)))
        self.log_scale = nn.Parameter(torch.tensor(0.0))
        self.log_noise = nn.Parameter(torch.tensor(-2.0))

    def kernel(self, left, right):
        gaps = (left[:, None] - right[None]) / self.log_lengths.exp()
        return torch.exp(self.log_scale - 0.5 * gaps.square().sum(-1))

    def factor(self, mixes):
        return stable_cholesky(self.kernel(mixes, mixes) + self.log_noise.exp() * torch.eye(len(mixes)))

    def forward(self, mixes, strengths):
        """Negative log marginal likelihood per test."""
        factor = self.factor(mixes)
        whitened = torch.linalg.solve_triangular(factor, strengths[:, None], upper=False)
        return 0.5 * whitened.square().mean() + factor.diagonal().log().mean() + 0.5 * math.log(2 * math.pi)

    @torch.no_grad()
    def predict(self, mixes, strengths, candidates):
        cross = self.kernel(mixes, candidates)
        weights = torch.cholesky_solve(cross, self.factor(mixes))
        return strengths @ weights, (self.log_scale.exp() - (cross * weights).sum(0)).clamp(min=0).sqrt()


def main():
    logging.basicConfig(level=logging.WARNING)
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(23)
    mixes, candidates = torch.rand(24, len(INGREDIENTS)), torch.rand(200, len(INGREDIENTS))
    strengths = crush_test(mixes)
    model = StrengthGP()
    model.compile()
    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    for _ in range(40):
        optimizer.zero_grad()
        loss = model(mixes, strengths)
        loss.backward()
        optimizer.step()
    print(f"OUT loss {loss.item():.3f}")
    for name, length in zip(INGREDIENTS, model.log_lengths.exp().tolist(), strict=True):
        print(f"OUT length scale of {name} {length:.2f}")
    mean, deviation = model.predict(mixes, strengths, candidates)
    best = (mean + 2 * deviation).argmax()
    print(f"OUT next mix {best.item()} expected strength {mean[best]:.2f}")


if __name__ == "__main__":
    main()
