"""Fine-tunes LayoutLM to mark the shop, the items, the prices and the total on scanned receipts."""

import random
import tempfile

import torch
from datasets import Dataset
from torch.nn.utils.rnn import pad_sequence
from transformers import LayoutLMConfig, LayoutLMForTokenClassification, Trainer, TrainingArguments, set_seed

FIELDS = ["other", "shop", "item", "price", "total"]
IGNORED = -100


def receipt(rng):
    lines = [["shop"] * rng.randint(1, 3)]
    lines += [["item"] * rng.randint(1, 3) + ["price"] for _ in range(rng.randint(1, 8))]
    lines += [["other", "total"]]
    row = {"input_ids": [], "bbox": [], "labels": []}
    for number, line in enumerate(lines):
        for column, field in enumerate(line):
            label = FIELDS.index(field)
            left, top = 800 if field in ("price", "total") else 50 + 200 * column, 40 + 80 * number
            row["input_ids"].append(1 + 10 * label + rng.randrange(16))
            row["bbox"].append([left, top, left + 150, top + 40])
            row["labels"].append(label)
    return row


def collate(rows):
    padding = {"input_ids": 0, "bbox": 0, "labels": IGNORED}
    batch = {
        key: pad_sequence([torch.tensor(row[key]) for row in rows], batch_first=True, padding_value=value)
        for key, value in padding.items()
    }
    batch["attention_mask"] = (batch["input_ids"] != 0).long()
    return batch


def metrics(prediction):
    guesses, labels = prediction.predictions.argmax(-1), prediction.label_ids
    return {
        "words": (guesses == labels)[labels != IGNORED].mean(),
        "totals": (guesses == labels)[labels == FIELDS.index("total")].mean(),
    }


def main(folder):
    set_seed(6)
    rng = random.Random(6)
    receipts = Dataset.from_list([receipt(rng) for _ in range(90)]).train_test_split(test_size=17, seed=0)
    config = LayoutLMConfig(
        vocab_size=64,
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=64,
        max_position_embeddings=64,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
        id2label=dict(enumerate(FIELDS)),
    )
    args = TrainingArguments(
        output_dir=folder,
        num_train_epochs=2,
        per_device_train_batch_size=8,
        per_device_eval_batch_size=8,
        learning_rate=5e-3,
        label_smoothing_factor=0.1,
        eval_strategy="epoch",
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        use_cpu=True,
        torch_compile=True,
        torch_compile_backend="eager",
    )
    trainer = Trainer(
        model=LayoutLMForTokenClassification(config),
        args=args,
        data_collator=collate,
        train_dataset=receipts["train"],
        eval_dataset=receipts["test"],
        compute_metrics=metrics,
    )
    print(f"OUT train loss {trainer.train().training_loss:.3f}")
    for entry in trainer.state.log_history:
        if "eval_loss" in entry:
            print(
                f"OUT loss {entry['eval_loss']:.3f} words {entry['eval_words']:.2f} totals {entry['eval_totals']:.2f}"
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
