"""Trains a keyword classifier on a Whisper encoder with the transformers Trainer, on synthetic spectrograms."""

import argparse
import tempfile

import numpy as np
import torch
import torch.nn.functional as F
from datasets import Dataset
from sklearn.metrics import f1_score
from sklearn.utils.class_weight import compute_class_weight
from torch import nn
from transformers import Trainer, TrainingArguments, WhisperConfig, set_seed
from transformers.modeling_outputs import SequenceClassifierOutput
from transformers.models.whisper.modeling_whisper import WhisperEncoder

KEYWORDS = ["silence", "yes", "no", "stop"]
MELS, FRAMES = 8, 24


def make_clips(count, rng):
    labels = rng.choice(len(KEYWORDS), size=count, p=[0.4, 0.25, 0.25, 0.1])
    lengths = rng.integers(FRAMES // 2, FRAMES + 1, size=count)
    features = rng.normal(0, 0.5, (count, MELS, FRAMES)).astype(np.float32)
    for clip, label, length in zip(features, labels, lengths, strict=True):
        clip[2 * label : 2 * label + 2] += 1.0
        clip[:, length:] = 0
    return Dataset.from_dict({"input_features": features, "num_frames": lengths, "labels": labels})


class KeywordSpotter(nn.Module):
    def __init__(self, config, class_weights):
        super().__init__()
        self.encoder = WhisperEncoder(config)
        self.head = nn.Linear(2 * config.d_model, len(KEYWORDS))
        self.register_buffer("class_weights", torch.tensor(class_weights, dtype=torch.float32))

    def pool(self, hidden, lengths):
        """The mean and standard deviation of each clip, without its padding."""
        pooled = []
        for states, length in zip(hidden, lengths, strict=True):
            voiced = states[:length]
            pooled.append(torch.cat([voiced.mean(0), voiced.std(0)]))
        return torch.stack(pooled)

    def forward(self, input_features, num_frames, labels=None):
        hidden = self.encoder(input_features).last_hidden_state
        logits = self.head(self.pool(hidden, (num_frames + 1) // 2))
        loss = None if labels is None else F.cross_entropy(logits, labels, weight=self.class_weights)
        return SequenceClassifierOutput(loss=loss, logits=logits)


def compute_metrics(prediction):
    return {"f1": f1_score(prediction.label_ids, prediction.predictions.argmax(-1), average="macro")}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=2)
    args = parser.parse_args()

    set_seed(2)
    rng = np.random.default_rng(2)
    train, test = make_clips(48, rng), make_clips(16, rng)
    config = WhisperConfig(
        num_mel_bins=MELS,
        max_source_positions=FRAMES // 2,
        d_model=16,
        encoder_layers=1,
        encoder_attention_heads=2,
        encoder_ffn_dim=32,
    )
    weights = compute_class_weight("balanced", classes=np.arange(len(KEYWORDS)), y=np.array(train["labels"]))
    with tempfile.TemporaryDirectory() as folder:
        trainer = Trainer(
            model=KeywordSpotter(config, weights),
            args=TrainingArguments(
                output_dir=folder,
                num_train_epochs=args.epochs,
                per_device_train_batch_size=4,
                per_device_eval_batch_size=4,
                learning_rate=1e-2,
                save_strategy="no",
                report_to="none",
                disable_tqdm=True,
                use_cpu=True,
                torch_compile=True,
            ),
            train_dataset=train,
            eval_dataset=test,
            compute_metrics=compute_metrics,
        )
        print(f"OUT train loss {trainer.train().training_loss:.3f}")
        metrics = trainer.evaluate()
    print(f"OUT eval loss {metrics['eval_loss']:.3f} f1 {metrics['eval_f1']:.3f}")


if __name__ == "__main__":
    main()
