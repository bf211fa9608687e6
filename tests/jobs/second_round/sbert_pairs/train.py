"""Fine-tunes a sentence encoder on question and answer pairs with in-batch negatives."""

import argparse
import logging
from pathlib import Path

from corpus import pairs, save_encoder
from sentence_transformers import SentenceTransformer, SentenceTransformerTrainer, SentenceTransformerTrainingArguments
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss
from sentence_transformers.sentence_transformer.modules import Normalize, Pooling, Transformer
from transformers import set_seed

log = logging.getLogger("pairs")


def recall(model, data, k):
    questions = model.encode(list(data["anchor"]), batch_size=8, convert_to_tensor=True)
    answers = model.encode(list(data["positive"]), batch_size=8, convert_to_tensor=True)
    top = model.similarity(questions, answers).topk(k).indices.tolist()
    return sum(index in found for index, found in enumerate(top)) / len(top)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--backend", default="eager")
    parser.add_argument("--out", type=Path, default=Path("output"))
    args = parser.parse_args()
    logging.basicConfig(level=logging.WARNING)
    log.setLevel(logging.INFO)
    set_seed(9)

    save_encoder(args.out / "base")
    encoder = Transformer(str(args.out / "base"), max_seq_length=32)
    model = SentenceTransformer(modules=[encoder, Pooling(32, "mean"), Normalize()], device="cpu")
    model.compile(backend=args.backend, dynamic=False)

    train, valid = pairs(48, 1), pairs(16, 2)
    settings = SentenceTransformerTrainingArguments(
        output_dir=str(args.out / "checkpoints"),
        num_train_epochs=args.epochs,
        per_device_train_batch_size=args.batch_size,
        per_device_eval_batch_size=args.batch_size,
        learning_rate=3e-3,
        lr_scheduler_type="cosine",
        warmup_steps=1,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        use_cpu=True,
    )
    trainer = SentenceTransformerTrainer(
        model=model, args=settings, train_dataset=train, eval_dataset=valid, loss=MultipleNegativesRankingLoss(model)
    )
    print(f"OUT train loss {trainer.train().training_loss:.3f}")
    print(f"OUT eval loss {trainer.evaluate()['eval_loss']:.3f}")
    print(f"OUT recall@3 {recall(model, valid, 3):.3f}")
    model.save_pretrained(str(args.out / "final"), create_model_card=False)
    log.info("saved to %s", args.out / "final")


if __name__ == "__main__":
    main()
