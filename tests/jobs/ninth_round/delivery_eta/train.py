"""Train a parcel arrival time model with accelerate and report how well its intervals cover."""

import argparse

import torch
from accelerate import Accelerator
from accelerate.utils import set_seed
from model import RouteModel, collate
from torch.utils.data import DataLoader

DEPOTS = 30


def make_routes(count):
    routes = []
    for _ in range(count):
        stops = int(torch.randint(2, 12, ()))
        depots, legs = torch.randint(1, DEPOTS, (stops,)), torch.rand(stops, 3)
        hours = (2 * legs[:, 0] + legs[:, 2] + 0.2 * (depots % 3)).sum() * (1 + 0.1 * torch.randn(()))
        legs[torch.rand(stops) < 0.01, 2] = float("nan")
        routes.append({"depots": depots, "legs": legs, "hours": hours})
    return routes


def evaluate(model, loader, accelerator):
    model.eval()
    errors, covered = [], []
    for batch in loader:
        with torch.no_grad():
            output = model(**batch)
        quantiles, hours = accelerator.gather_for_metrics((output["quantiles"], batch["hours"]))
        errors.append((quantiles[:, 1] - hours).abs())
        covered.append((quantiles[:, 0] <= hours) & (hours <= quantiles[:, 2]))
    return torch.cat(errors).mean().item(), torch.cat(covered).float().mean().item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--backend", default="inductor")
    args = parser.parse_args()

    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2, dynamo_backend=args.backend)
    set_seed(11)
    train = DataLoader(make_routes(170), 16, shuffle=True, collate_fn=collate)
    valid = DataLoader(make_routes(54), 16, collate_fn=collate)
    model = RouteModel(DEPOTS)
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-2)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.95)
    model, optimizer, train, valid, schedule = accelerator.prepare(model, optimizer, train, valid, schedule)

    for epoch in range(args.epochs):
        model.train()
        total = 0.0
        for batch in train:
            with accelerator.accumulate(model):
                loss = model(**batch)["loss"]
                accelerator.backward(loss)
                if accelerator.sync_gradients:
                    accelerator.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
            total += loss.item()
        error, coverage = evaluate(model, valid, accelerator)
        accelerator.print(f"OUT epoch {epoch} loss {total / len(train):.3f} mae {error:.2f} coverage {coverage:.2f}")


if __name__ == "__main__":
    main()
