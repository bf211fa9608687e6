"""Predicts each patient's drug concentration curve: a network maps covariates to a one-compartment model."""

import argparse
import logging

import numpy as np
import torch
from scipy import stats
from torch import nn
from torch.distributions import Normal

log = logging.getLogger("kinetics")
HOURS = torch.tensor([0.5, 1.0, 2.0, 4.0, 8.0, 12.0, 24.0])
QUANTIFICATION_LIMIT = 0.3


def concentration(dose, absorption, clearance, volume):
    elimination = clearance / volume
    decay = torch.exp(-elimination * HOURS) - torch.exp(-absorption * HOURS)
    return dose * absorption / (volume * (absorption - elimination)) * decay


def make_cohort(patients, seed):
    rng = torch.Generator().manual_seed(seed)
    covariates = torch.randn(patients, 3, generator=rng)
    weight, renal, _ = covariates.split(1, dim=1)
    dose = 100.0 * torch.randint(1, 4, (patients, 1), generator=rng)
    curve = concentration(dose, 1.5, 5 * torch.exp(0.3 * renal), 35 * torch.exp(0.2 * weight))
    measured = curve * torch.exp(0.15 * torch.randn(curve.shape, generator=rng))
    return covariates, dose, measured.clamp(min=QUANTIFICATION_LIMIT), measured < QUANTIFICATION_LIMIT


class Kinetics(nn.Module):
    def __init__(self, width=16):
        super().__init__()
        self.effects = nn.Sequential(nn.Linear(3, width), nn.Tanh(), nn.Linear(width, 3))
        self.log_typical = nn.Parameter(torch.tensor([2.0, 4.0, 45.0]).log())
        self.log_sigma = nn.Parameter(torch.tensor(-1.0))

    def forward(self, covariates, dose):
        absorption, clearance, volume = (self.log_typical + 0.3 * self.effects(covariates)).exp().split(1, dim=1)
        return Normal(concentration(dose, absorption, clearance, volume).log(), self.log_sigma.exp())


def censored_nll(predicted, measured, censored):
    """Samples below the assay's limit count through the probability of falling below it."""
    observed = predicted.log_prob(measured.log())
    below = torch.special.log_ndtr((measured.log() - predicted.loc) / predicted.scale)
    return -torch.where(censored, below, observed).mean()


@torch.compile
def train_step(model, optimizer, batch):
    covariates, dose, measured, censored = batch
    optimizer.zero_grad()
    loss = censored_nll(model(covariates, dose), measured, censored)
    if not torch.isfinite(loss):
        log.warning("skipping a batch whose loss is %s", loss.item())
        return None
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 5.0)
    optimizer.step()
    return loss.detach()


@torch.compile
@torch.no_grad()
def evaluate(model, cohort, level=0.9):
    covariates, dose, measured, censored = cohort
    predicted = model(covariates, dose)
    residuals = ((measured.log() - predicted.loc) / predicted.scale)[~censored]
    bound = stats.norm.ppf((1 + level) / 2)
    return {
        "nll": censored_nll(predicted, measured, censored).item(),
        "coverage": (residuals.abs() < bound).float().mean().item(),
        "bias": residuals.mean().item(),
    }


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=200)
    args = parser.parse_args()
    logging.basicConfig(level=logging.WARNING)

    torch.manual_seed(0)
    model = Kinetics()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.8)
    cohort, held_out = make_cohort(256, seed=1), make_cohort(64, seed=2)
    rng, losses = np.random.default_rng(0), []
    for step in range(1, args.steps + 1):
        rows = torch.from_numpy(rng.choice(256, 32, replace=False))
        loss = train_step(model, optimizer, [each[rows] for each in cohort])
        if loss is not None:
            losses.append(loss.item())
        if step % 10 == 0:
            metrics = " ".join(f"{name} {value:.2f}" for name, value in evaluate(model, held_out).items())
            print(f"OUT step {step} loss {np.mean(losses[-10:]):.3f} {metrics}")
    absorption, clearance, volume = model.log_typical.exp().tolist()
    print(f"OUT typical ka {absorption:.2f}/h CL {clearance:.2f} L/h V {volume:.1f} L")


if __name__ == "__main__":
    main()
