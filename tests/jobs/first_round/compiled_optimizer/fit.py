"""Fit a house-price regressor; the optimizer step is compiled."""

import argparse
import logging
import math

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

log = logging.getLogger("fit")


def listings(count, features=10):
    x = torch.randn(count, features)
    return TensorDataset(x, x @ torch.linspace(-1, 1, features)[:, None] + 0.3 * x[:, :1] ** 2)


def warmup_cosine(warmup, total):
    def factor(step):
        if step < warmup:
            return (step + 1) / warmup
        return 0.5 * (1 + math.cos(math.pi * (step - warmup) / (total - warmup)))

    return factor


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--lr", type=float, default=0.02)
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO)

    torch.manual_seed(9)
    loader = DataLoader(listings(80), batch_size=16, shuffle=True)
    model = nn.Sequential(nn.Linear(10, 24), nn.Tanh(), nn.Linear(24, 1))
    optimizer = torch.optim.AdamW(model.parameters(), lr=args.lr, weight_decay=0.01)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, warmup_cosine(3, args.epochs * len(loader)))

    @torch.compile(backend="eager")
    def update():
        optimizer.step()
        scheduler.step()

    for epoch in range(args.epochs):
        total = 0.0
        for x, price in loader:
            loss = nn.functional.smooth_l1_loss(model(x), price)
            loss.backward()
            update()
            optimizer.zero_grad()
            total += loss.item()
        log.info("epoch %d ends at lr %.5f", epoch, scheduler.get_last_lr()[0])
        print(f"OUT epoch {epoch} loss {total / len(loader):.3f}")
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "regressor.pt")


if __name__ == "__main__":
    main()
