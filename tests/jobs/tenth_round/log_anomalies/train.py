"""Learns the order of log events in healthy sessions and flags the sessions that depart from it."""

import argparse
import random

import torch
from accelerate import Accelerator
from accelerate.utils import set_seed
from model import PAD, NextEvent
from torch.utils.data import DataLoader

TEMPLATES, LONGEST = 20, 32


def sessions(count, broken_share, seed):
    rng = random.Random(seed)
    rows = []
    for _ in range(count):
        events = [1]
        for _ in range(min(4 + int(rng.expovariate(0.15)), LONGEST - 1)):
            events.append(1 + (2 * events[-1] + rng.randrange(2)) % (TEMPLATES - 1))
        broken = rng.random() < broken_share
        if broken:
            events[rng.randrange(1, len(events))] = rng.randrange(1, TEMPLATES)
        padded = torch.tensor(events + [PAD] * (LONGEST - len(events)))
        rows.append({"events": padded, "lengths": len(events), "broken": broken})
    return rows


@torch.no_grad()
def evaluate(model, loader, accelerator):
    model.eval()
    flagged, broken = [], []
    for batch in loader:
        surprises = model(batch["events"], batch["lengths"])["surprises"]
        flags, labels = accelerator.gather_for_metrics((surprises > 0, batch["broken"]))
        flagged.append(flags)
        broken.append(labels)
    flagged, broken = torch.cat(flagged), torch.cat(broken)
    hits = (flagged & broken).sum()
    return hits / flagged.sum().clamp(min=1), hits / broken.sum()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=12)
    parser.add_argument("--accumulate", type=int, default=2)
    args = parser.parse_args()

    set_seed(5)
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=args.accumulate, dynamo_backend="aot_eager")
    model = NextEvent(TEMPLATES)
    model, optimizer, train, held_out = accelerator.prepare(
        model,
        torch.optim.AdamW(model.parameters(), lr=0.01),
        DataLoader(sessions(140, 0.0, 0), batch_size=args.batch_size, shuffle=True),
        DataLoader(sessions(61, 0.3, 1), batch_size=args.batch_size),
    )
    for epoch in range(args.epochs):
        model.train()
        total = 0.0
        for batch in train:
            with accelerator.accumulate(model):
                loss = model(batch["events"], batch["lengths"])["loss"]
                accelerator.backward(loss)
                if accelerator.sync_gradients:
                    accelerator.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
                optimizer.zero_grad()
            total += loss.item()
        precision, recall = evaluate(model, held_out, accelerator)
        accelerator.print(
            f"OUT epoch {epoch} loss {total / len(train):.3f} precision {precision:.2f} recall {recall:.2f}"
        )


if __name__ == "__main__":
    main()
