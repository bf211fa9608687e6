"""Tune an encoder so that patent abstracts of one class lie close together."""

import random
import tempfile
from pathlib import Path

import torch
from datasets import Dataset
from sentence_transformers import SentenceTransformer, SentenceTransformerTrainer, SentenceTransformerTrainingArguments
from sentence_transformers.sentence_transformer.losses import BatchAllTripletLoss
from sentence_transformers.sentence_transformer.modules import Pooling, Transformer
from transformers import BertConfig, BertModel, BertTokenizer, set_seed

CLASSES = [
    ["rotor", "blade", "turbine", "shaft", "bearing", "nozzle"],
    ["antenna", "signal", "packet", "channel", "receiver", "carrier"],
    ["polymer", "resin", "catalyst", "solvent", "coating", "monomer"],
    ["catheter", "stent", "implant", "lumen", "tissue", "needle"],
]
COMMON = [
    "a",
    "the",
    "said",
    "method",
    "device",
    "comprising",
    "wherein",
    "first",
    "second",
    "plurality",
    "of",
    "coupled",
    "to",
]


def abstracts(count, seed):
    rng = random.Random(seed)
    labels = [index % len(CLASSES) for index in range(count)]
    texts = [" ".join(rng.choices(CLASSES[label] + COMMON, k=rng.randint(6, 24))) for label in labels]
    return Dataset.from_dict({"abstract": texts, "label": labels})


def build_encoder(folder):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *COMMON, *(word for each in CLASSES for word in each)]
    BertTokenizer(vocab={word: index for index, word in enumerate(words)}).save_pretrained(folder)
    config = BertConfig(
        vocab_size=len(words), hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=64
    )
    BertModel(config).save_pretrained(folder)
    return SentenceTransformer(modules=[Transformer(str(folder), max_seq_length=32), Pooling(32, "mean")], device="cpu")


def main(scratch):
    set_seed(7)
    model = build_encoder(scratch / "base")
    train, test = abstracts(96, 1), abstracts(32, 2)
    args = SentenceTransformerTrainingArguments(
        output_dir=str(scratch / "run"),
        num_train_epochs=2,
        per_device_train_batch_size=16,
        learning_rate=5e-3,
        logging_strategy="epoch",
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    loss = BatchAllTripletLoss(model, margin=1.0)
    loss.compile(backend="eager")
    trainer = SentenceTransformerTrainer(model, args, train_dataset=train, loss=loss)
    print(f"OUT loss {trainer.train().training_loss:.3f}")

    known = model.encode(list(train["abstract"]), convert_to_tensor=True)
    unseen = model.encode(list(test["abstract"]), convert_to_tensor=True)
    nearest = model.similarity(unseen, known).argmax(1)
    hits = torch.tensor(list(train["label"]))[nearest] == torch.tensor(list(test["label"]))
    print(f"OUT nearest-neighbour accuracy {hits.float().mean():.3f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
