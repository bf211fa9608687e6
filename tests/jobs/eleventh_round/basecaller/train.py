"""Train the basecaller and report how closely its calls match the true bases."""

import argparse
from difflib import SequenceMatcher

import torch
from accelerate import Accelerator
from accelerate.utils import set_seed
from network import Basecaller
from reads import collate, simulate
from torch.utils.data import DataLoader


@torch.no_grad()
def evaluate(model, loader):
    model.eval()
    scores = []
    for batch in loader:
        output = model(batch["signal"], batch["lengths"])
        for path, frames, bases in zip(output["log_probs"].argmax(-1), output["frames"], batch["bases"], strict=True):
            called = path[:frames].unique_consecutive()
            scores.append(SequenceMatcher(None, called[called > 0].tolist(), bases[bases > 0].tolist()).ratio())
    return sum(scores) / len(scores)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--backend", default="aot_eager")
    args = parser.parse_args()

    set_seed(5)
    accelerator = Accelerator(dynamo_backend=args.backend, gradient_accumulation_steps=2)
    model = Basecaller()
    model, optimizer, train, valid = accelerator.prepare(
        model,
        torch.optim.AdamW(model.parameters(), 2e-2),
        DataLoader(simulate(128, 1), 8, collate_fn=collate),
        DataLoader(simulate(24, 2), 8, collate_fn=collate),
    )
    for epoch in range(args.epochs):
        model.train()
        total = 0.0
        for batch in train:
            with accelerator.accumulate(model):
                loss = model(**batch)["loss"]
                accelerator.backward(loss)
                if accelerator.sync_gradients:
                    accelerator.clip_grad_norm_(model.parameters(), 2.0)
                optimizer.step()
                optimizer.zero_grad()
            total += loss.item()
        accelerator.print(f"OUT epoch {epoch} loss {total / len(train):.3f} identity {evaluate(model, valid):.2f}")


if __name__ == "__main__":
    main()
