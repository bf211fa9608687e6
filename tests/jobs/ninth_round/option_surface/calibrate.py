"""Fit a neural volatility surface to quoted option prices."""

import argparse
import logging

import torch
import torch.nn.functional as F
from torch import nn

log = logging.getLogger("calibrate")
RATE = 0.02


def call_price(strike, expiry, volatility):
    spread = volatility * expiry.sqrt()
    upper = (RATE * expiry - strike.log()) / spread + spread / 2
    return torch.special.ndtr(upper) - strike * torch.exp(-RATE * expiry) * torch.special.ndtr(upper - spread)


def quotes(count):
    strike, expiry = 0.7 + 0.6 * torch.rand(count), 0.2 + 1.8 * torch.rand(count)
    volatility = 0.2 - 0.1 * strike.log() + 0.5 * strike.log() ** 2 / expiry.sqrt()
    return torch.stack([strike, expiry, call_price(strike, expiry, volatility) + 0.001 * torch.randn(count)], 1)


class Surface(nn.Module):
    def __init__(self, width=16):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(2, width), nn.Tanh(), nn.Linear(width, 1))

    def forward(self, strike, expiry):
        assert (expiry > 0).all(), "expired contracts must be filtered out"
        features = torch.stack([strike.log() / expiry.sqrt(), expiry], -1)
        return 0.02 + 0.3 * F.softplus(self.net(features).squeeze(-1))


@torch.compile
def objective(surface, batch):
    strike, expiry, price = batch.unbind(1)
    volatility = surface(strike, expiry)
    error = 100 * (call_price(strike, expiry, volatility) - price)
    log.debug("worst pricing error %.2f cents", error.abs().max())
    return F.smooth_l1_loss(error, torch.zeros_like(error))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--log-level", default="WARNING")
    args = parser.parse_args()
    logging.basicConfig()
    log.setLevel(args.log_level)

    torch.manual_seed(9)
    train, held_out = quotes(512), quotes(100)
    surface = Surface()
    optimizer = torch.optim.Adam(surface.parameters(), lr=2e-2)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)
    for epoch in range(args.epochs):
        losses = []
        for batch in train[torch.randperm(len(train))].split(args.batch_size):
            loss = objective(surface, batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        schedule.step()
        with torch.no_grad():
            strike, expiry, price = held_out.unbind(1)
            cents = 100 * (call_price(strike, expiry, surface(strike, expiry)) - price).abs().mean()
        print(f"OUT epoch {epoch} loss {sum(losses) / len(losses):.2f} held-out error {cents:.2f} cents")


if __name__ == "__main__":
    main()
