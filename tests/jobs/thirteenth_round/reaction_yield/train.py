"""Predict a coupling reaction's yield from its reagent tokens and its conditions, with the transformers Trainer."""

import argparse
import tempfile

import numpy as np
import torch
import torch.nn.functional as F
from datasets import Dataset
from torch import nn
from transformers import RobertaConfig, RobertaModel, Trainer, TrainingArguments, set_seed
from transformers.modeling_outputs import SequenceClassifierOutput

VOCAB, TOKENS = 40, 12


def make_reactions(count):
    rng = np.random.default_rng(4)
    tokens = rng.integers(3, VOCAB, (count, TOKENS))
    conditions = rng.normal(size=(count, 3))
    yields = 1 / (1 + np.exp(-(0.3 * rng.normal(size=VOCAB)[tokens].sum(1) + conditions[:, 0])))
    conditions[rng.random(conditions.shape) < 0.03] = np.nan
    return Dataset.from_dict({"input_ids": tokens, "conditions": conditions.astype("f"), "labels": yields.astype("f")})


class YieldModel(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.encoder = RobertaModel(config, add_pooling_layer=False)
        self.typical_conditions = nn.Parameter(torch.zeros(3))
        self.head = nn.Sequential(nn.Linear(config.hidden_size + 3, 32), nn.Tanh(), nn.Linear(32, 1))

    def forward(self, input_ids, conditions, labels=None):
        reagents = self.encoder(input_ids).last_hidden_state.mean(1)
        unreported = conditions.isnan()
        if unreported.any():
            conditions = torch.where(unreported, self.typical_conditions, conditions)
        predicted = self.head(torch.cat([reagents, conditions], dim=1)).squeeze(-1).sigmoid()
        loss = None
        if labels is not None:
            if labels.min() < 0 or labels.max() > 1:
                raise ValueError("Yields must be fractions between 0 and 1, not percentages.")
            loss = F.smooth_l1_loss(predicted, labels, beta=0.1)
        return SequenceClassifierOutput(loss=loss, logits=predicted)


def compute_metrics(prediction):
    return {"mae": float(np.abs(prediction.predictions - prediction.label_ids).mean())}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=2)
    args = parser.parse_args()

    set_seed(4)
    data = make_reactions(160).train_test_split(test_size=32, seed=4)
    config = RobertaConfig(
        vocab_size=VOCAB,
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=64,
        max_position_embeddings=TOKENS + 2,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
    )
    with tempfile.TemporaryDirectory() as folder:
        training = TrainingArguments(
            output_dir=folder,
            num_train_epochs=args.epochs,
            per_device_train_batch_size=16,
            per_device_eval_batch_size=16,
            learning_rate=5e-3,
            torch_compile=True,
            torch_compile_backend="aot_eager",
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            use_cpu=True,
        )
        trainer = Trainer(
            model=YieldModel(config),
            args=training,
            train_dataset=data["train"],
            eval_dataset=data["test"],
            compute_metrics=compute_metrics,
        )
        print(f"OUT train loss {trainer.train().training_loss:.3f}")
        print(f"OUT test mae {trainer.evaluate()['eval_mae']:.3f}")


if __name__ == "__main__":
    main()
