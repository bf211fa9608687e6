"""Trains a linear trend and season model to forecast hourly load."""

import argparse
import logging
import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

log = logging.getLogger("forecast")
CONTEXT, HORIZON = 48, 12


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.trend = nn.Linear(CONTEXT, HORIZON)
        self.season = nn.Linear(CONTEXT, HORIZON, bias=False)

    def forward(self, past):
        mean, scale = past.mean(1, keepdim=True), past.std(1, keepdim=True) + 1e-5
        past = (past - mean) / scale
        trend = F.avg_pool1d(past[:, None], 7, 1, 3, count_include_pad=False)[:, 0]
        forecast = (self.trend(trend) + self.season(past - trend)) * scale + mean
        if not torch.isfinite(forecast).all():
            raise FloatingPointError("the forecast is not finite")
        return forecast


def windows():
    hours = np.arange(420)
    load = 5 + 0.004 * hours + np.sin(2 * math.pi * hours / 24) + np.random.default_rng(0).normal(0, 0.1, len(hours))
    rows = torch.tensor(load, dtype=torch.float32).unfold(0, CONTEXT + HORIZON, 2)
    return [TensorDataset(part[:, :CONTEXT], part[:, CONTEXT:]) for part in (rows[:140], rows[140:])]


@torch.no_grad()
def mean_error(model, loader):
    model.eval()
    return torch.cat([(model(past) - future).abs() for past, future in loader]).mean().item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--lr", type=float, default=0.01)
    parser.add_argument("--backend", default="aot_eager")
    parser.add_argument("--checkpoint", default="best.pt")
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO)
    torch.manual_seed(13)

    train, valid = (DataLoader(part, args.batch_size) for part in windows())
    forecaster = Forecaster()
    model = torch.compile(forecaster, backend=args.backend)
    optimizer = torch.optim.Adam(model.parameters(), lr=args.lr)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.epochs * len(train))

    @torch.compile(backend=args.backend)
    def update():
        optimizer.step()

    best = math.inf
    for epoch in range(args.epochs):
        model.train()
        losses = []
        for past, future in train:
            loss = F.huber_loss(model(past), future)
            loss.backward()
            update()
            scheduler.step()
            optimizer.zero_grad()
            losses.append(loss.item())
        error = mean_error(model, valid)
        print(f"OUT epoch {epoch} loss {np.mean(losses):.3f} mae {error:.3f}")
        if error < best:
            best = error
            torch.save(forecaster.state_dict(), args.checkpoint)
            log.info("new best at epoch %d", epoch)


if __name__ == "__main__":
    main()
