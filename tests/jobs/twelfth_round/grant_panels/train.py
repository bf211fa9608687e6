"""Tunes an encoder so that grant proposals land near the panel that should assess them."""

import argparse
import tempfile
from pathlib import Path

import torch
from corpus import PANELS, VOCABULARY, proposals
from datasets import Dataset
from sentence_transformers import SentenceTransformer, SentenceTransformerTrainer, SentenceTransformerTrainingArguments
from sentence_transformers.sentence_transformer import losses, modules
from torch import nn
from transformers import BertConfig, BertModel, BertTokenizer, set_seed


class SalientPooling(modules.Module):
    """Averages the share of each proposal's tokens that a learned gate ranks highest."""

    config_keys = ("dimension", "share")

    def __init__(self, dimension, share=0.5):
        super().__init__()
        self.dimension = dimension
        self.share = share
        self.gate = nn.Linear(dimension, 1)

    def forward(self, features, **kwargs):
        pooled = []
        for padded, mask in zip(features["token_embeddings"], features["attention_mask"], strict=True):
            tokens = padded[: mask.sum()]
            scores, best = self.gate(tokens).squeeze(-1).topk(max(1, int(len(tokens) * self.share)))
            pooled.append(scores.softmax(dim=0) @ tokens[best])
        features["sentence_embedding"] = torch.stack(pooled)
        return features

    def get_embedding_dimension(self):
        return self.dimension

    def save(self, output_path, *args, safe_serialization=True, **kwargs):
        self.save_config(output_path)
        self.save_torch_weights(output_path, safe_serialization=safe_serialization)


def build(folder):
    config = BertConfig(
        vocab_size=len(VOCABULARY),
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=64,
        max_position_embeddings=32,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
    )
    BertModel(config).save_pretrained(folder)
    BertTokenizer(vocab={word: index for index, word in enumerate(VOCABULARY)}).save_pretrained(folder)
    encoder = modules.Transformer(str(folder), max_seq_length=32)
    return SentenceTransformer(modules=[encoder, SalientPooling(32), modules.Normalize()], device="cpu")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=2)
    args = parser.parse_args()

    set_seed(5)
    with tempfile.TemporaryDirectory() as folder:
        model = build(Path(folder, "base"))
        model.compile(backend="eager")
        trainer = SentenceTransformerTrainer(
            model=model,
            args=SentenceTransformerTrainingArguments(
                output_dir=folder,
                num_train_epochs=args.epochs,
                per_device_train_batch_size=8,
                learning_rate=3e-3,
                batch_sampler="group_by_label",
                save_strategy="no",
                report_to="none",
                disable_tqdm=True,
                use_cpu=True,
            ),
            train_dataset=Dataset.from_dict(proposals(48, seed=0)),
            loss=losses.BatchHardSoftMarginTripletLoss(model),
        )
        print(f"OUT loss {trainer.train().training_loss:.3f}")

    incoming = proposals(20, seed=1)
    remits = model.encode([" ".join(words) for words in PANELS.values()], convert_to_tensor=True)
    scores, panels = model.similarity(model.encode(incoming["sentence"], batch_size=8), remits).max(dim=1)
    accuracy = (panels == torch.tensor(incoming["label"])).float().mean()
    print(f"OUT accuracy {accuracy:.2f} mean similarity {scores.mean():.3f}")


if __name__ == "__main__":
    main()
