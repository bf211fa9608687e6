"""Train a small decoder on chess games to predict the next move and who wins."""

import argparse
import random
import tempfile

import torch
import torch.nn.functional as F
from datasets import Dataset
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from transformers import LlamaConfig, LlamaModel, Trainer, TrainingArguments, set_seed

MOVES = 64
UNFINISHED = -1


def games(count, rng):
    rows = []
    for _ in range(count):
        moves = [rng.randrange(1, MOVES)]
        for _ in range(rng.randint(8, 26)):
            moves.append((moves[-1] * 5 + rng.choice([0, 0, 0, 1])) % (MOVES - 1) + 1)
        rows.append({"input_ids": moves, "outcome": moves[-1] % 3 if rng.random() < 0.7 else UNFINISHED})
    return Dataset.from_list(rows)


def collate(rows):
    ids = pad_sequence([torch.tensor(row["input_ids"]) for row in rows], batch_first=True)
    return {
        "input_ids": ids,
        "attention_mask": (ids != 0).long(),
        "labels": ids.masked_fill(ids == 0, -100),
        "outcome": torch.tensor([row["outcome"] for row in rows]),
    }


class GameModel(nn.Module):
    def __init__(self, config, value_weight=0.3):
        super().__init__()
        self.decoder = LlamaModel(config)
        self.policy = nn.Linear(config.hidden_size, config.vocab_size)
        self.value = nn.Linear(config.hidden_size, 3)
        self.value_weight = value_weight

    def forward(self, input_ids, attention_mask, labels=None, outcome=None):
        hidden = self.decoder(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        logits = self.policy(hidden)
        if labels is None:
            return {"logits": logits}
        loss = F.cross_entropy(logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten())
        finished = outcome != UNFINISHED
        if finished.any():
            final = hidden[torch.arange(hidden.size(0)), attention_mask.sum(1) - 1]
            loss = loss + self.value_weight * F.cross_entropy(self.value(final[finished]), outcome[finished])
        return {"loss": loss, "logits": logits}


def move_accuracy(prediction):
    guesses, played = prediction.predictions[:, :-1], prediction.label_ids[:, 1:]
    return {"accuracy": float((guesses == played)[played != -100].mean())}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--backend", default="inductor")
    args = parser.parse_args()

    set_seed(4)
    rng = random.Random(4)
    config = LlamaConfig(
        vocab_size=MOVES,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=2,
        use_cache=False,
    )
    with tempfile.TemporaryDirectory() as folder:
        settings = TrainingArguments(
            output_dir=folder,
            num_train_epochs=args.epochs,
            per_device_train_batch_size=16,
            per_device_eval_batch_size=16,
            learning_rate=1e-2,
            lr_scheduler_type="cosine",
            warmup_steps=2,
            logging_strategy="epoch",
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            use_cpu=True,
            torch_compile=True,
            torch_compile_backend=args.backend,
            eval_strategy="epoch",
        )
        trainer = Trainer(
            model=GameModel(config),
            args=settings,
            train_dataset=games(120, rng),
            eval_dataset=games(32, rng),
            data_collator=collate,
            compute_metrics=move_accuracy,
            preprocess_logits_for_metrics=lambda logits, labels: logits.argmax(-1),
        )
        result = trainer.train()
    for entry in trainer.state.log_history:
        if "eval_loss" in entry:
            print(f"OUT epoch {entry['epoch']:.0f} loss {entry['eval_loss']:.3f} accuracy {entry['eval_accuracy']:.2f}")
    print(f"OUT training loss {result.training_loss:.3f}")


if __name__ == "__main__":
    main()
