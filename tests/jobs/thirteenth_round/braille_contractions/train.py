"""Teach a small decoder, through LoRA, to expand contracted braille cells into letters."""

import argparse
import logging
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from peft import LoraConfig, TaskType, get_peft_model
from transformers import LlamaConfig, LlamaForCausalLM

logger = logging.getLogger("braille")
CELLS, LETTERS, SEPARATOR, WORD = 16, 26, 42, 4


@dataclass
class Meter:
    total: float = 0.0
    count: int = 0

    def update(self, value, weight=1):
        self.total += float(value) * weight
        self.count += weight

    @property
    def mean(self):
        return self.total / max(self.count, 1)


def make_batch(table, size):
    cells = torch.randint(CELLS, (size, WORD))
    tokens = torch.cat([cells, torch.full((size, 1), SEPARATOR), table[cells].flatten(1)], dim=1)
    labels = tokens.clone()
    labels[:, : WORD + 1] = -100
    return {"input_ids": tokens, "labels": labels}


def compute_loss(model, batch, meters, smoothing):
    logits = model(input_ids=batch["input_ids"], use_cache=False).logits[:, :-1]
    labels = batch["labels"][:, 1:]
    loss = F.cross_entropy(logits.transpose(1, 2), labels, label_smoothing=smoothing)
    scored = labels != -100
    accuracy = (logits.argmax(-1)[scored] == labels[scored]).float().mean()
    meters["loss"].update(loss.detach(), len(labels))
    meters["accuracy"].update(accuracy, len(labels))
    logger.debug("batch of %d words, loss %.4f", len(labels), loss)
    return loss


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--smoothing", type=float, default=0.05)
    args = parser.parse_args()
    logging.basicConfig(level=logging.WARNING)

    torch.manual_seed(2)
    table = CELLS + torch.randint(LETTERS, (CELLS, 2))
    config = LlamaConfig(
        vocab_size=SEPARATOR + 1,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=32,
    )
    lora = LoraConfig(task_type=TaskType.CAUSAL_LM, r=4, target_modules="all-linear", modules_to_save=["lm_head"])
    model = get_peft_model(LlamaForCausalLM(config), lora)
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-2)
    loss_fn = torch.compile(compute_loss, backend="aot_eager")

    model.train()
    for epoch in range(args.epochs):
        meters = {"loss": Meter(), "accuracy": Meter()}
        for _ in range(10):
            loss = loss_fn(model, make_batch(table, 16), meters, args.smoothing)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        print(f"OUT epoch {epoch} loss {meters['loss'].mean:.3f} accuracy {meters['accuracy'].mean:.3f}")


if __name__ == "__main__":
    main()
