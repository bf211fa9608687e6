"""Train a sentence encoder that links the ingredient lines of recipes to entries in a food table."""

import argparse
import random
import tempfile

import torch
from datasets import Dataset
from sentence_transformers import (
    SentenceTransformer,
    SentenceTransformerTrainer,
    SentenceTransformerTrainingArguments,
)
from sentence_transformers.sentence_transformer.evaluation import TripletEvaluator
from sentence_transformers.sentence_transformer.losses import MatryoshkaLoss, MultipleNegativesRankingLoss
from sentence_transformers.sentence_transformer.modules import Pooling, Transformer
from transformers import BertConfig, BertModel, BertTokenizer, set_seed

FOODS = {
    "scallions": "onion spring raw",
    "courgette": "squash summer green raw",
    "garbanzos": "chickpeas canned",
    "cilantro": "coriander leaves raw",
    "aubergine": "eggplant raw",
    "prawns": "shrimp peeled frozen",
    "rocket": "arugula leaves",
    "cornflour": "starch corn",
    "swede": "rutabaga root raw",
    "sultanas": "raisins golden seedless dried",
    "beetroot": "beets boiled",
    "treacle": "molasses",
}
AMOUNTS = ["one cup", "two large", "a handful of", "half a pound of", "some", "three heaped spoons of"]
NOTES = ["", "chopped", "finely sliced", "at room temperature", "rinsed and drained", "plus more to serve"]
PROMPTS = {"query": "recipe line ", "document": "food "}
WIDTH = 32


def make_triplets(size, seed):
    rng = random.Random(seed)
    rows = []
    for _ in range(size):
        food, other = rng.sample(sorted(FOODS), 2)
        line = f"{rng.choice(AMOUNTS)} {food} {rng.choice(NOTES)}".strip()
        rows.append({"anchor": line, "positive": FOODS[food], "negative": FOODS[other]})
    return Dataset.from_list(rows)


def build_model(folder):
    words = sorted(set(" ".join([*FOODS, *FOODS.values(), *AMOUNTS, *NOTES, *PROMPTS.values()]).split()))
    vocab = {word: i for i, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])}
    config = BertConfig(
        vocab_size=len(vocab),
        hidden_size=WIDTH,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=64,
        max_position_embeddings=32,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
    )
    BertModel(config).save_pretrained(folder)
    BertTokenizer(vocab=vocab).save_pretrained(folder)
    modules = [Transformer(folder, max_seq_length=16), Pooling(WIDTH, include_prompt=False)]
    return SentenceTransformer(modules=modules, prompts=PROMPTS, device="cpu")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--backend", default="inductor")
    args = parser.parse_args()

    set_seed(0)
    train_set, val_set = make_triplets(100, seed=1), make_triplets(28, seed=2)
    evaluator = TripletEvaluator(
        list(val_set["anchor"]), list(val_set["positive"]), list(val_set["negative"]), name="val", write_csv=False
    )
    with tempfile.TemporaryDirectory() as folder:
        model = build_model(folder)
        loss = MatryoshkaLoss(model, MultipleNegativesRankingLoss(model), matryoshka_dims=[WIDTH, 16, 8])
        trainer = SentenceTransformerTrainer(
            model=model,
            args=SentenceTransformerTrainingArguments(
                output_dir=folder,
                num_train_epochs=args.epochs,
                per_device_train_batch_size=8,
                per_device_eval_batch_size=8,
                learning_rate=3e-3,
                warmup_steps=3,
                prompts={"anchor": PROMPTS["query"], "positive": PROMPTS["document"], "negative": PROMPTS["document"]},
                eval_strategy="epoch",
                logging_strategy="epoch",
                save_strategy="no",
                report_to="none",
                disable_tqdm=True,
                use_cpu=True,
                torch_compile=True,
                torch_compile_backend=args.backend,
            ),
            train_dataset=train_set,
            eval_dataset=val_set,
            loss=loss,
            evaluator=evaluator,
        )
        trainer.train()

    for entry in trainer.state.log_history:
        for key in ("loss", "eval_loss", "eval_val_cosine_accuracy"):
            if key in entry:
                print(f"OUT step {entry['step']} {key} {entry[key]:.3f}")

    table = sorted(FOODS.values())
    lines = ["some prawns rinsed and drained", "a handful of rocket", "one cup sultanas chopped"]
    scores = model.similarity(model.encode_query(lines, truncate_dim=16), model.encode_document(table, truncate_dim=16))
    for line, best in zip(lines, torch.argmax(scores, dim=1), strict=True):
        print(f"OUT {line} -> {table[best]}")


if __name__ == "__main__":
    main()
