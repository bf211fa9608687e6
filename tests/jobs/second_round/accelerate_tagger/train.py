"""Trains a token tagger with accelerate."""

import argparse
import logging
import random

import torch
from accelerate import Accelerator
from accelerate.logging import get_logger
from accelerate.utils import TorchDynamoPlugin, set_seed
from model import IGNORE, Tagger
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader
from transformers import get_linear_schedule_with_warmup

logger = get_logger(__name__)
VOCAB, TAGS = 80, 5


def sentences(count, seed):
    rng = random.Random(seed)
    rows = [[rng.randrange(1, VOCAB) for _ in range(rng.randint(4, 20))] for _ in range(count)]
    return [(row, [1 + token % (TAGS - 1) if token > 68 else 0 for token in row]) for row in rows]


def collate(rows):
    ids = pad_sequence([torch.tensor(row) for row, _ in rows], batch_first=True)
    labels = pad_sequence([torch.tensor(tags) for _, tags in rows], batch_first=True, padding_value=IGNORE)
    return {"input_ids": ids, "attention_mask": (ids != 0).long(), "labels": labels}


@torch.no_grad()
def evaluate(accelerator, model, loader):
    model.eval()
    right = total = 0
    for batch in loader:
        guesses = model(**batch)["logits"].argmax(-1)
        guesses, labels = accelerator.gather_for_metrics((guesses, batch["labels"]))
        right += (guesses == labels).sum().item()
        total += (labels != IGNORE).sum().item()
    return right / total


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=6)
    parser.add_argument("--accumulate", type=int, default=2)
    parser.add_argument("--lr", type=float, default=5e-3)
    parser.add_argument("--out", default="checkpoint")
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO)
    set_seed(5)

    plugin = TorchDynamoPlugin(backend="eager", mode="default", fullgraph=True)
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=args.accumulate, dynamo_plugin=plugin)
    model = Tagger(VOCAB, TAGS)
    train = DataLoader(sentences(46, 1), args.batch_size, collate_fn=collate)
    valid = DataLoader(sentences(16, 2), args.batch_size, collate_fn=collate)
    optimizer = torch.optim.AdamW(model.parameters(), lr=args.lr)
    scheduler = get_linear_schedule_with_warmup(optimizer, 1, args.epochs * len(train) // args.accumulate)
    model, optimizer, train, valid, scheduler = accelerator.prepare(model, optimizer, train, valid, scheduler)

    for epoch in range(args.epochs):
        model.train()
        running = 0.0
        for batch in train:
            with accelerator.accumulate(model):
                loss = model(**batch)["loss"]
                accelerator.backward(loss)
                if accelerator.sync_gradients:
                    accelerator.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
                scheduler.step()
                optimizer.zero_grad()
            running += loss.item()
        logger.info("epoch %d ended at lr %.5f", epoch, scheduler.get_last_lr()[0])
        accuracy = evaluate(accelerator, model, valid)
        accelerator.print(f"OUT epoch {epoch} loss {running / len(train):.3f} accuracy {accuracy:.3f}")
    accelerator.save_state(args.out)


if __name__ == "__main__":
    main()
