"""Fine-tunes a sentence-transformers bi-encoder to tell whether two bug reports are duplicates."""

import argparse
import random
import tempfile

import torch
from datasets import Dataset
from sentence_transformers import SentenceTransformer, SentenceTransformerTrainer, SentenceTransformerTrainingArguments
from sentence_transformers.sentence_transformer.evaluation import BinaryClassificationEvaluator
from sentence_transformers.sentence_transformer.losses import Matryoshka2dLoss, OnlineContrastiveLoss

PARTS = ["the editor", "the login page", "PDF export", "the search box", "calendar sync"]
SYMPTOMS = [
    ["crashes", "closes without any warning"],
    ["is slow", "takes over a minute to respond"],
    ["shows the wrong language", "is not translated"],
]
CONTEXTS = ["", " on Windows", " since the last update", " when I work offline with two accounts open"]


def make_pairs(count, seed):
    rng = random.Random(seed)

    def report(part, symptom):
        return f"{part} {rng.choice(symptom)}{rng.choice(CONTEXTS)}"

    rows = []
    for index in range(count):
        bug = rng.choice(PARTS), rng.choice(SYMPTOMS)
        other = bug if index % 2 else (rng.choice(PARTS), rng.choice(SYMPTOMS))
        rows.append({"report": report(*bug), "candidate": report(*other), "label": int(bug == other)})
    return Dataset.from_list(rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--index-dim", type=int, default=64, help="how many dimensions the search index keeps")
    args = parser.parse_args()

    torch.manual_seed(0)
    model = SentenceTransformer(
        args.model,
        device="cpu",
        config_kwargs={
            "num_hidden_layers": args.layers,
            "hidden_dropout_prob": 0.0,
            "attention_probs_dropout_prob": 0.0,
        },
    )
    held_out = make_pairs(32, seed=2)
    evaluator = BinaryClassificationEvaluator(
        list(held_out["report"]),
        list(held_out["candidate"]),
        list(held_out["label"]),
        name="dev",
        batch_size=16,
        truncate_dim=args.index_dim,
    )

    with tempfile.TemporaryDirectory() as output_dir:
        trainer = SentenceTransformerTrainer(
            model=model,
            args=SentenceTransformerTrainingArguments(
                output_dir=output_dir,
                num_train_epochs=args.epochs,
                per_device_train_batch_size=12,
                learning_rate=5e-5,
                save_strategy="no",
                report_to="none",
                disable_tqdm=True,
                use_cpu=True,
                torch_compile=True,
            ),
            train_dataset=make_pairs(72, seed=1),
            loss=Matryoshka2dLoss(model, OnlineContrastiveLoss(model), matryoshka_dims=[384, args.index_dim]),
        )
        print(f"OUT train loss {trainer.train().training_loss:.3f}")

    scores = evaluator(model)
    print(f"OUT accuracy {scores['dev_cosine_accuracy']:.3f} average precision {scores['dev_cosine_ap']:.3f}")


if __name__ == "__main__":
    main()
