"""Trains a cross-encoder that says whether a product sheet supports or refutes a marketing claim."""

import argparse
import random
import tempfile

import torch
from datasets import Dataset
from sentence_transformers import CrossEncoder, CrossEncoderTrainer, CrossEncoderTrainingArguments
from sentence_transformers.cross_encoder.evaluation import CrossEncoderClassificationEvaluator
from sentence_transformers.cross_encoder.losses import CrossEntropyLoss
from transformers import BertConfig, BertForSequenceClassification, BertTokenizer, set_seed

LABELS = ["supported", "refuted", "unknown"]
PRODUCTS = ["jacket", "tent", "backpack", "boot", "glove"]
PROPERTIES = ["waterproof", "recycled", "washable", "insulated", "vegan", "reflective"]


def make_pairs(count, seed):
    rng = random.Random(seed)
    rows = []
    for _ in range(count):
        product, claimed = rng.choice(PRODUCTS), rng.choice(PROPERTIES)
        facts = {name: rng.random() < 0.6 for name in rng.sample(PROPERTIES, rng.randint(1, 5))}
        sheet = " ".join(f"the {product} is {'' if holds else 'not '}{name} ." for name, holds in facts.items())
        label = 2 if claimed not in facts else int(not facts[claimed])
        rows.append({"sheet": sheet, "claim": f"our {claimed} {product}", "label": label})
    return Dataset.from_list(rows)


def build_model(folder):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "is", "not", "our", ".", *PRODUCTS, *PROPERTIES]
    BertTokenizer(vocab={word: i for i, word in enumerate(words)}).save_pretrained(folder)
    config = BertConfig(
        vocab_size=len(words),
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=64,
        max_position_embeddings=48,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
        initializer_range=0.15,
        num_labels=len(LABELS),
    )
    BertForSequenceClassification(config).save_pretrained(folder)
    return CrossEncoder(folder, num_labels=len(LABELS), max_length=48, device="cpu")


def main(folder, backend):
    set_seed(0)
    model = build_model(f"{folder}/base")
    train_set, dev_set = make_pairs(500, seed=0), make_pairs(70, seed=1)
    dev_pairs = list(zip(dev_set["sheet"], dev_set["claim"], strict=True))
    evaluator = CrossEncoderClassificationEvaluator(dev_pairs, list(dev_set["label"]), name="dev", write_csv=False)
    args = CrossEncoderTrainingArguments(
        output_dir=f"{folder}/run",
        num_train_epochs=2,
        per_device_train_batch_size=16,
        per_device_eval_batch_size=32,
        learning_rate=3e-3,
        warmup_steps=2,
        eval_strategy="epoch",
        logging_strategy="epoch",
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        use_cpu=True,
        torch_compile=True,
        torch_compile_backend=backend,
    )
    loss = CrossEntropyLoss(model, weight=torch.tensor([1.0, 1.5, 0.7]))
    trainer = CrossEncoderTrainer(
        model=model, args=args, train_dataset=train_set, eval_dataset=dev_set, loss=loss, evaluator=evaluator
    )
    result = trainer.train()
    print(f"OUT train loss {result.training_loss:.3f}")
    for entry in trainer.state.log_history:
        if "eval_loss" in entry:
            print(f"OUT epoch {entry['epoch']:.0f} loss {entry['eval_loss']:.2f} F1 {entry['eval_dev_f1_macro']:.2f}")
    for (_, claim), scores in zip(dev_pairs, model.predict(dev_pairs[:3], apply_softmax=True), strict=False):
        print(f"OUT {claim}: {LABELS[scores.argmax()]} {scores.max():.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--backend", default="inductor")
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch, parser.parse_args().backend)
