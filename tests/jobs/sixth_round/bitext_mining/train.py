"""Align an encoder on English-Welsh pairs, then mine translations from two unaligned crawls."""

import tempfile

import torch
from corpus import make_pairs, save_encoder
from sentence_transformers import (
    SentenceTransformer,
    SentenceTransformerTrainer,
    SentenceTransformerTrainingArguments,
)
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss
from transformers import set_seed


@torch.compile
def mine(source, target, neighbours=4, threshold=1.05):
    """The pairs that choose each other and whose ratio margin is above the threshold."""
    similarity = source @ target.T
    around_source = similarity.topk(neighbours, dim=1).values.mean(dim=1, keepdim=True)
    around_target = similarity.topk(neighbours, dim=0).values.mean(dim=0, keepdim=True)
    margin = similarity / ((around_source + around_target) / 2)
    score, forward = margin.max(dim=1)
    backward = margin.argmax(dim=0)
    rows = torch.arange(len(source))
    keep = (backward[forward] == rows) & (score > threshold)
    return rows[keep], forward[keep], score[keep]


def main():
    set_seed(11)
    with tempfile.TemporaryDirectory() as folder:
        save_encoder(folder)
        model = SentenceTransformer(folder, device="cpu")
        args = SentenceTransformerTrainingArguments(
            output_dir=folder,
            num_train_epochs=3,
            per_device_train_batch_size=32,
            learning_rate=5e-3,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        trainer = SentenceTransformerTrainer(
            model=model, args=args, train_dataset=make_pairs(512, seed=0), loss=MultipleNegativesRankingLoss(model)
        )
        print(f"OUT train loss {trainer.train().training_loss:.2f}")

    model.compile()
    for site, count in [("news", 70), ("council", 45)]:
        crawl = make_pairs(count, seed=count)
        english = model.encode(list(crawl["english"]), convert_to_tensor=True, normalize_embeddings=True)
        welsh = model.encode(list(crawl["welsh"]), convert_to_tensor=True, normalize_embeddings=True)
        rows, columns, scores = mine(english, welsh)
        right = (rows == columns).sum().item()
        print(f"OUT {site} mined {len(rows)} of {count} right {right} margin {scores.mean():.2f}")


if __name__ == "__main__":
    main()
