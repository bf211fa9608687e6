"""Fit the claim model and estimate the reserve for next year's policies."""

import argparse

import torch
from accelerate import Accelerator
from accelerate.utils import set_seed
from model import ClaimModel
from torch.utils.data import DataLoader, StackDataset

CARDINALITIES = {"region": 9, "vehicle": 14, "cover": 3}


def make_policies(count):
    policies = {name: torch.randint(size, (count,)) for name, size in CARDINALITIES.items()}
    numeric = torch.randn(count, 4)
    exposure = 0.2 + 0.8 * torch.rand(count)
    claims = torch.poisson(exposure * (0.5 * numeric[:, 0] + 0.1 * policies["cover"] - 1.8).exp())
    paid = claims * (0.4 * numeric[:, 1] + 0.5 * torch.randn(count)).exp()
    return StackDataset(**policies, numeric=numeric, exposure=exposure, claims=claims, paid=paid)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--accumulate", type=int, default=2)
    parser.add_argument("--lr", type=float, default=1e-2)
    parser.add_argument("--backend", default="aot_eager")
    args = parser.parse_args()

    set_seed(11)
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=args.accumulate, dynamo_backend=args.backend)
    model = ClaimModel(CARDINALITIES, numeric=4)
    optimizer = torch.optim.AdamW(model.parameters(), lr=args.lr)
    train = DataLoader(make_policies(600), batch_size=args.batch_size, shuffle=True)
    held_out = DataLoader(make_policies(150), batch_size=args.batch_size)
    model, optimizer, train, held_out = accelerator.prepare(model, optimizer, train, held_out)

    for epoch in range(args.epochs):
        model.train()
        total = 0.0
        for batch in train:
            with accelerator.accumulate(model):
                loss = model(batch)["loss"]
                accelerator.backward(loss)
                if accelerator.sync_gradients:
                    accelerator.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
                optimizer.zero_grad()
            total += loss.item()
        accelerator.print(f"OUT epoch {epoch} loss {total / len(train):.3f}")

    model.eval()
    reserved = paid = 0.0
    for batch in held_out:
        with torch.no_grad():
            reserve = model(batch)["reserve"]
        reserve, actual = accelerator.gather_for_metrics((reserve, batch["paid"]))
        reserved += reserve.sum().item()
        paid += actual.sum().item()
    accelerator.print(f"OUT reserved {reserved:.1f} paid {paid:.1f}")


if __name__ == "__main__":
    main()
