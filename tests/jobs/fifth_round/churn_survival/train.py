"""Fits a neural Cox model of how long subscribers stay, and reports its concordance on held-out subscribers."""

import argparse
import logging

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

PLANS = 4
FEATURES = 6
log = logging.getLogger("churn")


def make_subscribers(count, seed):
    rng = torch.Generator().manual_seed(seed)
    usage = torch.randn(count, FEATURES, generator=rng)
    plan = torch.randint(PLANS, (count,), generator=rng)
    hazard = (usage[:, 0] - 0.5 * usage[:, 1] + 0.3 * plan).exp()
    leaves = torch.empty(count).exponential_(generator=rng) / hazard
    observed = 2 * torch.rand(count, generator=rng)
    usage[torch.rand(usage.shape, generator=rng) < 0.05] = torch.nan
    return TensorDataset(usage, plan, torch.minimum(leaves, observed), (leaves < observed).float())


class RiskModel(nn.Module):
    def __init__(self, width=16):
        super().__init__()
        self.plan = nn.Embedding(PLANS, 4)
        self.layers = nn.Sequential(nn.Linear(2 * FEATURES + 4, width), nn.SiLU(), nn.Linear(width, 1, bias=False))

    def forward(self, usage, plan):
        return self.layers(torch.cat([usage.nan_to_num(), usage.isnan().float(), self.plan(plan)], dim=1)).squeeze(1)


def cox_loss(risk, tenure, churned):
    order = tenure.argsort(descending=True)
    risk, churned = risk[order], churned[order]
    if churned.sum() == 0:
        log.warning("no subscriber in this batch has churned")
        return risk.sum() * 0
    return -((risk - risk.logcumsumexp(0)) * churned).sum() / churned.sum()


def concordance(risk, tenure, churned):
    comparable = (tenure[:, None] < tenure[None]) & churned[:, None].bool()
    return (risk[:, None] > risk[None])[comparable].float().mean().item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--lr", type=float, default=0.02)
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO)

    torch.manual_seed(0)
    loader = DataLoader(make_subscribers(300, seed=1), batch_size=args.batch_size, shuffle=True)
    held_out = make_subscribers(100, seed=2).tensors
    model = RiskModel()
    optimizer = torch.optim.AdamW(model.parameters(), lr=args.lr)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.epochs * len(loader))

    @torch.compile
    def batch_loss(usage, plan, tenure, churned):
        return cox_loss(model(usage, plan), tenure, churned)

    @torch.compile(fullgraph=False)
    def update():
        optimizer.step()
        scheduler.step()

    for epoch in range(args.epochs):
        total = 0.0
        for batch in loader:
            optimizer.zero_grad()
            loss = batch_loss(*batch)
            loss.backward()
            update()
            total += loss.item()
        with torch.no_grad():
            score = concordance(model(*held_out[:2]), *held_out[2:])
        print(f"OUT epoch {epoch} loss {total / len(loader):.3f} concordance {score:.3f}")


if __name__ == "__main__":
    main()
