"""Fit a model of each plot's water demand, and export the valve planner for any number of plots and days."""

import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

SENSORS, WEEK = 4, 7


class ValvePlanner(nn.Module):
    """Share the day's water allowance among the plots by their predicted demand."""

    def __init__(self, width=16):
        super().__init__()
        self.daily = nn.Sequential(nn.Linear(SENSORS, width), nn.SiLU())
        self.head = nn.Linear(2 * width, 1)

    def demand(self, readings):
        days = self.daily(readings)
        weights = torch.tensor([0.8**age for age in reversed(range(days.size(1)))])
        recent = (days * weights[:, None]).sum(1) / weights.sum()
        return F.softplus(self.head(torch.cat([recent, days.mean(1)], dim=1))).squeeze(1)

    def forward(self, readings, allowance):
        litres = self.demand(readings)
        if litres.sum() > allowance:
            litres = litres * allowance / litres.sum()
        return litres


def main():
    torch.manual_seed(9)
    planner = ValvePlanner()
    optimizer = torch.optim.Adam(planner.parameters(), lr=0.02)
    for _ in range(60):
        readings = torch.randn(32, WEEK, SENSORS)
        needed = F.softplus(2 + readings[:, -3:, 0].mean(1) - readings[:, :, 1].mean(1))
        loss = F.mse_loss(planner.demand(readings), needed)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"OUT fit loss {loss.item():.3f}")

    program = torch.export.export(
        planner.eval(),
        (torch.randn(5, WEEK, SENSORS), torch.tensor(8.0)),
        dynamic_shapes={"readings": {0: Dim("plots", max=256), 1: Dim("days", min=3, max=60)}, "allowance": None},
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "planner.pt2"
        torch.export.save(program, path)
        deployed = torch.export.load(path).module()

    for plots, days, allowance in [(3, 7, 20.0), (9, 14, 10.0), (4, 30, 5.0)]:
        inputs = torch.randn(plots, days, SENSORS), torch.tensor(allowance)
        with torch.no_grad():
            litres = deployed(*inputs)
            torch.testing.assert_close(litres, planner(*inputs))
        print(f"OUT plots {plots} days {days} total {litres.sum():.2f} largest {litres.max():.2f}")


if __name__ == "__main__":
    main()
