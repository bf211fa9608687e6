"""Trains an encoder that links a complaint in a patient's words to a clinical concept."""

import tempfile

import torch
from corpus import CONCEPTS, build_tokenizer, complaints
from datasets import Dataset
from sentence_transformers import SentenceTransformer, SentenceTransformerTrainer, SentenceTransformerTrainingArguments
from sentence_transformers.sentence_transformer.losses import BatchHardSoftMarginTripletLoss
from sentence_transformers.sentence_transformer.modules import Pooling, Transformer
from transformers import BertConfig, BertModel, set_seed

WIDTH = 32


def build_model(folder):
    tokenizer = build_tokenizer()
    config = BertConfig(
        vocab_size=len(tokenizer),
        hidden_size=WIDTH,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=64,
        max_position_embeddings=32,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
    )
    BertModel(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return SentenceTransformer(modules=[Transformer(folder, max_seq_length=16), Pooling(WIDTH, "mean")], device="cpu")


def linking_accuracy(model, held_out):
    concepts = model.encode([names[0] for names in CONCEPTS], convert_to_tensor=True)
    mentions = model.encode(held_out["sentence"], batch_size=16, convert_to_tensor=True)
    linked = model.similarity(mentions, concepts).argmax(1)
    return (linked == torch.tensor(held_out["label"])).float().mean().item()


def main(folder):
    set_seed(3)
    model = build_model(folder)
    model.compile(backend="eager")
    held_out = complaints(42, 1)
    print(f"OUT accuracy before {linking_accuracy(model, held_out):.2f}")
    args = SentenceTransformerTrainingArguments(
        output_dir=folder,
        num_train_epochs=2,
        per_device_train_batch_size=16,
        per_device_eval_batch_size=16,
        learning_rate=5e-3,
        batch_sampler="group_by_label",
        eval_strategy="epoch",
        logging_strategy="epoch",
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        use_cpu=True,
    )
    trainer = SentenceTransformerTrainer(
        model=model,
        args=args,
        train_dataset=Dataset.from_dict(complaints(120, 0)),
        eval_dataset=Dataset.from_dict(held_out),
        loss=BatchHardSoftMarginTripletLoss(model),
    )
    trainer.train()
    for entry in trainer.state.log_history:
        for key in ("loss", "eval_loss"):
            if key in entry:
                print(f"OUT epoch {entry['epoch']:.0f} {key} {entry[key]:.3f}")
    print(f"OUT accuracy after {linking_accuracy(model, held_out):.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
