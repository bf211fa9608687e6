"""Trains a BERT and CRF slot tagger for travel requests with accelerate."""

import argparse
import random

import torch
from accelerate import Accelerator
from accelerate.utils import set_seed
from crf import CRF
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader
from transformers import BertConfig, BertModel, get_linear_schedule_with_warmup

CITIES = ["oslo", "lima", "cairo", "perth", "quito"]
DAYS = ["monday", "friday", "sunday", "tomorrow"]
TEMPLATES = ["FROM to TO DAY", "fly FROM to TO", "to TO DAY", "from FROM on DAY"]
TAGS = ["O", "FROM", "TO", "DAY"]
VOCAB = {word: i for i, word in enumerate(["[PAD]", "to", "fly", "from", "on", *CITIES, *DAYS])}


def make_example():
    ids, tags = [], []
    for slot in random.choice(TEMPLATES).split():
        word = random.choice(DAYS if slot == "DAY" else CITIES) if slot in TAGS else slot
        ids.append(VOCAB[word])
        tags.append(TAGS.index(slot) if slot in TAGS else 0)
    return torch.tensor(ids), torch.tensor(tags)


def collate(examples):
    ids, tags = zip(*examples, strict=True)
    ids = pad_sequence(ids, batch_first=True)
    return {"input_ids": ids, "attention_mask": ids.ne(0).long(), "labels": pad_sequence(tags, batch_first=True)}


class SlotTagger(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.bert = BertModel(config, add_pooling_layer=False)
        self.classifier = nn.Linear(config.hidden_size, len(TAGS))
        self.crf = CRF(len(TAGS))

    def forward(self, input_ids, attention_mask, labels=None):
        emissions = self.classifier(self.bert(input_ids, attention_mask=attention_mask).last_hidden_state)
        if labels is not None:
            return self.crf(emissions, labels, attention_mask.bool())
        return self.crf.decode(emissions, attention_mask.bool())


def evaluate(model, loader):
    model.eval()
    right = total = 0
    for batch in loader:
        with torch.no_grad():
            paths = model(batch["input_ids"], batch["attention_mask"])
        for path, gold in zip(paths, batch["labels"].tolist(), strict=True):
            right += sum(a == b for a, b in zip(path, gold, strict=False))
            total += len(path)
    return right / total


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--lr", type=float, default=1e-2)
    args = parser.parse_args()

    set_seed(3)
    accelerator = Accelerator(dynamo_backend="inductor")
    config = BertConfig(
        vocab_size=len(VOCAB),
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
    )
    model = SlotTagger(config)
    train = DataLoader([make_example() for _ in range(96)], batch_size=16, collate_fn=collate)
    dev = DataLoader([make_example() for _ in range(32)], batch_size=16, collate_fn=collate)
    optimizer = torch.optim.AdamW(model.parameters(), lr=args.lr)
    scheduler = get_linear_schedule_with_warmup(optimizer, 2, args.epochs * len(train))
    model, optimizer, train, dev, scheduler = accelerator.prepare(model, optimizer, train, dev, scheduler)

    for epoch in range(args.epochs):
        model.train()
        total = 0.0
        for batch in train:
            loss = model(**batch)
            accelerator.backward(loss)
            accelerator.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()
            total += loss.item()
        accelerator.print(f"OUT epoch {epoch} loss {total / len(train):.3f} accuracy {evaluate(model, dev):.3f}")


if __name__ == "__main__":
    main()
