"""Pretrains a small ESM on a family of protein sequences with masked-residue prediction."""

import argparse
import random
import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
from datasets import Dataset
from transformers import (
    DataCollatorForLanguageModeling,
    EsmConfig,
    EsmForMaskedLM,
    EsmTokenizer,
    Trainer,
    TrainingArguments,
    set_seed,
)
from transformers.modeling_outputs import MaskedLMOutput

RESIDUES = "ACDEFGHIKLMNPQRSTVWY"


class BalancedEsm(EsmForMaskedLM):
    """Weights each masked residue by how rare it is in the batch, so that the common ones do not dominate."""

    def forward(self, input_ids, attention_mask=None, labels=None):
        output = super().forward(input_ids=input_ids, attention_mask=attention_mask)
        if labels is None:
            return output
        masked = labels != -100
        targets = labels[masked]
        counts = torch.bincount(targets, minlength=self.config.vocab_size)
        loss = F.cross_entropy(output.logits[masked], targets, weight=counts.clamp(min=1).float().rsqrt())
        return MaskedLMOutput(loss=loss, logits=output.logits)


def make_family(count):
    rng = random.Random(0)
    ancestor = rng.choices(RESIDUES, weights=range(1, 21), k=60)
    sequences = [
        "".join(each if rng.random() < 0.85 else rng.choice(RESIDUES) for each in ancestor[: rng.randint(20, 60)])
        for _ in range(count)
    ]
    return Dataset.from_dict({"sequence": sequences})


def masked_accuracy(prediction):
    masked = prediction.label_ids != -100
    return {"accuracy": (prediction.predictions[masked] == prediction.label_ids[masked]).mean()}


def main(folder, backend):
    set_seed(0)
    vocab = folder / "vocab.txt"
    vocab.write_text("\n".join(["<cls>", "<pad>", "<eos>", "<unk>", *RESIDUES, "<mask>"]))
    tokenizer = EsmTokenizer(str(vocab))
    family = make_family(120).map(lambda rows: tokenizer(rows["sequence"]), batched=True, remove_columns="sequence")
    splits = family.train_test_split(test_size=24, seed=0)

    config = EsmConfig(
        vocab_size=len(tokenizer),
        pad_token_id=tokenizer.pad_token_id,
        mask_token_id=tokenizer.mask_token_id,
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=64,
        max_position_embeddings=66,
        position_embedding_type="absolute",
        token_dropout=True,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
    )
    args = TrainingArguments(
        output_dir=str(folder / "run"),
        num_train_epochs=2,
        per_device_train_batch_size=12,
        per_device_eval_batch_size=12,
        learning_rate=5e-3,
        eval_strategy="epoch",
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        use_cpu=True,
        torch_compile=True,
        torch_compile_backend=backend,
    )
    trainer = Trainer(
        model=BalancedEsm(config),
        args=args,
        train_dataset=splits["train"],
        eval_dataset=splits["test"],
        data_collator=DataCollatorForLanguageModeling(tokenizer, mlm_probability=0.15, seed=1),
        compute_metrics=masked_accuracy,
        preprocess_logits_for_metrics=lambda logits, labels: logits.argmax(-1),
    )
    result = trainer.train()
    for entry in trainer.state.log_history:
        if "eval_loss" in entry:
            print(f"OUT epoch {entry['epoch']:.0f} loss {entry['eval_loss']:.2f} accuracy {entry['eval_accuracy']:.2f}")
    print(f"OUT train loss {result.training_loss:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--backend", default="inductor")
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), parser.parse_args().backend)
