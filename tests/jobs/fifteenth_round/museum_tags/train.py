"""Trains a model to find makers, places and materials in a museum's catalogue cards."""

import argparse
import random
import tempfile

import numpy as np
import torch
from torch import nn
from transformers import ElectraConfig, ElectraModel, ElectraPreTrainedModel, Trainer, TrainingArguments, set_seed
from transformers.modeling_outputs import TokenClassifierOutput

TAGS = ["O", "MAKER", "PLACE", "MATERIAL"]
WORDS_PER_TAG = 12


class CRF(nn.Module):
    def __init__(self, tags):
        super().__init__()
        self.transitions = nn.Parameter(torch.zeros(tags, tags))

    def forward(self, emissions, tags, mask):
        """The mean negative log likelihood of the tags."""
        score = emissions.gather(2, tags.unsqueeze(-1)).squeeze(-1)
        gold = (score * mask).sum(1) + (self.transitions[tags[:, :-1], tags[:, 1:]] * mask[:, 1:]).sum(1)
        alpha = emissions[:, 0]
        for i in range(1, emissions.size(1)):
            following = torch.logsumexp(alpha.unsqueeze(2) + self.transitions, dim=1) + emissions[:, i]
            alpha = torch.where(mask[:, i, None], following, alpha)
        return (alpha.logsumexp(1) - gold).mean()


class CardTagger(ElectraPreTrainedModel):
    def __init__(self, config):
        super().__init__(config)
        self.electra = ElectraModel(config)
        self.classifier = nn.Linear(config.hidden_size, config.num_labels)
        self.crf = CRF(config.num_labels)
        self.post_init()

    def forward(self, input_ids, attention_mask, labels=None):
        emissions = self.classifier(self.electra(input_ids, attention_mask=attention_mask).last_hidden_state)
        loss = None
        if labels is not None:
            loss = self.crf(emissions, labels.clamp(min=0), attention_mask.bool())
        return TokenClassifierOutput(loss=loss, logits=emissions)


def cards(count):
    rows = []
    for _ in range(count):
        tags = random.choices(range(len(TAGS)), weights=[4, 1, 1, 1], k=random.randint(3, 10))
        rows.append(
            {"input_ids": [1 + t * WORDS_PER_TAG + random.randrange(WORDS_PER_TAG) for t in tags], "labels": tags}
        )
    return rows


def collate(rows):
    width = max(len(row["input_ids"]) for row in rows)
    input_ids = torch.tensor([row["input_ids"] + [0] * (width - len(row["input_ids"])) for row in rows])
    labels = torch.tensor([row["labels"] + [-100] * (width - len(row["labels"])) for row in rows])
    return {"input_ids": input_ids, "attention_mask": (input_ids > 0).long(), "labels": labels}


def compute_metrics(prediction):
    logits, labels = prediction
    return {"accuracy": np.mean((logits.argmax(-1) == labels)[labels != -100])}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=2)
    args = parser.parse_args()

    set_seed(8)
    config = ElectraConfig(
        vocab_size=1 + len(TAGS) * WORDS_PER_TAG,
        embedding_size=16,
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=64,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
        num_labels=len(TAGS),
    )
    with tempfile.TemporaryDirectory() as folder:
        trainer = Trainer(
            model=CardTagger(config),
            args=TrainingArguments(
                output_dir=folder,
                num_train_epochs=args.epochs,
                per_device_train_batch_size=8,
                learning_rate=5e-3,
                torch_compile=True,
                torch_compile_backend="aot_eager",
                save_strategy="no",
                report_to="none",
                disable_tqdm=True,
                use_cpu=True,
            ),
            train_dataset=cards(48),
            eval_dataset=cards(16),
            data_collator=collate,
            compute_metrics=compute_metrics,
        )
        print(f"OUT train loss {trainer.train().training_loss:.2f}")
        metrics = trainer.evaluate()
        print(f"OUT eval loss {metrics['eval_loss']:.2f} accuracy {metrics['eval_accuracy']:.2f}")


if __name__ == "__main__":
    main()
