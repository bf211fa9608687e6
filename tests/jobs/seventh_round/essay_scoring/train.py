"""Scores essays on three traits of a rubric. Not every essay is rated on every trait."""

import argparse
import random

import torch
from accelerate import Accelerator
from accelerate.utils import set_seed
from model import LEVELS, TRAITS, UNRATED, EssayScorer
from sklearn.metrics import cohen_kappa_score
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

VOCAB_SIZE = 80


def make_essays(count, seed):
    rng = random.Random(seed)
    essays = []
    for _ in range(count):
        ability = rng.uniform(0, LEVELS - 1)
        levels = [min(LEVELS - 1, max(0, round(rng.gauss(ability, 0.6)))) for _ in TRAITS]
        tokens = []
        for _ in range(rng.randint(30, 90)):
            trait = rng.randrange(len(TRAITS))
            telling = 1 + 4 * (trait * LEVELS + levels[trait]) + rng.randrange(4)
            tokens.append(telling if rng.random() < 0.3 else rng.randrange(1, VOCAB_SIZE))
        ratings = [level if rng.random() < 0.85 else UNRATED for level in levels]
        essays.append((torch.tensor(tokens), torch.tensor(ratings)))
    return essays


def collate(essays):
    tokens, ratings = zip(*essays, strict=True)
    return {"tokens": pad_sequence(tokens, batch_first=True), "ratings": torch.stack(ratings)}


def evaluate(model, loader, accelerator):
    model.eval()
    pairs = []
    for batch in loader:
        with torch.no_grad():
            levels = model(batch["tokens"]).levels
        pairs.append(accelerator.gather_for_metrics((levels, batch["ratings"])))
    levels, ratings = (torch.cat(each) for each in zip(*pairs, strict=True))
    rated = ratings != UNRATED
    return {
        trait: cohen_kappa_score(ratings[rated[:, i], i], levels[rated[:, i], i], weights="quadratic")
        for i, trait in enumerate(TRAITS)
    }


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--backend", default="inductor")
    args = parser.parse_args()

    set_seed(3)
    accelerator = Accelerator(cpu=True, dynamo_backend=args.backend, gradient_accumulation_steps=2)
    model = EssayScorer(VOCAB_SIZE)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
    train_loader = DataLoader(make_essays(320, seed=0), args.batch_size, collate_fn=collate)
    dev_loader = DataLoader(make_essays(72, seed=1), args.batch_size, collate_fn=collate)
    model, optimizer, train_loader, dev_loader = accelerator.prepare(model, optimizer, train_loader, dev_loader)

    for epoch in range(args.epochs):
        model.train()
        total = 0.0
        for batch in train_loader:
            with accelerator.accumulate(model):
                loss = model(**batch).loss
                accelerator.backward(loss)
                if accelerator.sync_gradients:
                    accelerator.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
                optimizer.zero_grad()
            total += loss.item()
        kappas = " ".join(f"{trait} {kappa:.2f}" for trait, kappa in evaluate(model, dev_loader, accelerator).items())
        accelerator.print(f"OUT epoch {epoch} loss {total / len(train_loader):.3f} {kappas}")


if __name__ == "__main__":
    main()
