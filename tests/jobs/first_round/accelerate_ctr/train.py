"""Data-parallel click-through training. Start it with torchrun."""

import argparse
import logging
import random

import torch
from accelerate import Accelerator
from accelerate.logging import get_logger
from accelerate.utils import set_seed
from model import ClickModel
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

logger = get_logger(__name__)
ITEMS, DENSE = 80, 4


def impressions(count):
    rng = random.Random(3)
    rows = []
    for _ in range(count):
        dense = [rng.gauss(0, 1) for _ in range(DENSE)]
        label = float(dense[0] + dense[1] > 0)
        if rng.random() < 0.08:
            dense[3] = float("nan")  # account age is unknown for logged-out users
        history = [rng.randrange(1, ITEMS) for _ in range(rng.randint(2, 25))]
        rows.append({"history": history, "candidate": rng.randrange(1, ITEMS), "dense": dense, "label": label})
    return rows


def collate(rows):
    batch = {key: torch.tensor([row[key] for row in rows]) for key in ("candidate", "dense", "label")}
    batch["history"] = pad_sequence([torch.tensor(row["history"]) for row in rows], batch_first=True)
    return batch


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--lr", type=float, default=1e-2)
    args = parser.parse_args()

    logging.basicConfig(level=logging.INFO)
    accelerator = Accelerator(cpu=True, dynamo_backend="eager")
    set_seed(0)
    model = ClickModel(ITEMS, DENSE)
    optimizer = torch.optim.Adam(model.parameters(), lr=args.lr)
    loader = DataLoader(impressions(96), batch_size=8, collate_fn=collate)
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)

    for epoch in range(args.epochs):
        losses, hits = [], []
        for batch in loader:
            out = model(**batch)
            accelerator.backward(out["loss"])
            optimizer.step()
            optimizer.zero_grad()
            losses.append(accelerator.gather(out["loss"].detach()[None]))
            hits.append(accelerator.gather_for_metrics(((out["logit"] > 0) == batch["label"].bool()).float()))
        logger.info("finished epoch %d", epoch)
        accelerator.print(f"OUT epoch {epoch} loss {torch.cat(losses).mean():.3f} acc {torch.cat(hits).mean():.3f}")

    accelerator.wait_for_everyone()
    accelerator.save(accelerator.unwrap_model(model).state_dict(), "ctr.pt")
    accelerator.end_training()


if __name__ == "__main__":
    main()
