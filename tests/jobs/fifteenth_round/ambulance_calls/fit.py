"""Fits a Gaussian process to a district's ambulance call counts and forecasts the next hours."""

import argparse
import logging
import math

import torch
import torch.nn.functional as F
from torch import nn

log = logging.getLogger("ambulance_calls")


def stable_cholesky(matrix, jitter=1e-6, tries=4):
    eye = torch.eye(matrix.size(-1), dtype=matrix.dtype)
    for attempt in range(tries):
        factor, info = torch.linalg.cholesky_ex(matrix + jitter * 10**attempt * eye)
        if not info.any():
            return factor
        log.warning("covariance is not positive definite with jitter %g", jitter * 10**attempt)
    raise RuntimeError("covariance is not positive definite")


class CallRate(nn.Module):
    def __init__(self, period=24.0):
        super().__init__()
        self.period = period
        self.mean = nn.Parameter(torch.tensor(3.0))
        self.raw = nn.ParameterDict(
            {
                name: nn.Parameter(torch.tensor(value))
                for name, value in {"scale": 0.5, "daily": 0.5, "drift": 60.0, "noise": 0.0}.items()
            }
        )

    def kernel(self, a, b):
        lag = a[:, None] - b[None, :]
        daily = torch.sin(math.pi * lag / self.period) / F.softplus(self.raw["daily"])
        drift = lag / F.softplus(self.raw["drift"])
        return F.softplus(self.raw["scale"]) * torch.exp(-2 * daily**2 - 0.5 * drift**2)

    def factor(self, hours):
        noise = F.softplus(self.raw["noise"]) * torch.eye(len(hours), dtype=hours.dtype)
        return stable_cholesky(self.kernel(hours, hours) + noise)

    def forward(self, hours, counts):
        prior = torch.distributions.MultivariateNormal(self.mean.expand(len(hours)), scale_tril=self.factor(hours))
        return -prior.log_prob(counts.sqrt()) / len(hours)

    @torch.no_grad()
    def forecast(self, hours, counts, ahead):
        weights = torch.cholesky_solve((counts.sqrt() - self.mean)[:, None], self.factor(hours))
        return (self.mean + (self.kernel(ahead, hours) @ weights)[:, 0]) ** 2


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=30)
    args = parser.parse_args()

    torch.manual_seed(4)
    hours = torch.arange(72, dtype=torch.float64)
    counts = torch.poisson(12 + 7 * torch.sin(2 * math.pi * (hours - 9) / 24))
    model = CallRate().double()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.steps)
    objective = torch.compile(model, backend="aot_eager")

    for step in range(1, args.steps + 1):
        optimizer.zero_grad()
        loss = objective(hours, counts)
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 10 == 0:
            print(f"OUT step {step} loss {loss:.4f}")

    ahead = hours[-1] + torch.tensor([1.0, 6.0, 12.0, 18.0])
    for hour, calls in zip(ahead, model.forecast(hours, counts, ahead), strict=True):
        print(f"OUT hour {hour:.0f} calls {calls:.1f}")


if __name__ == "__main__":
    main()
