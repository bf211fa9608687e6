"""Tunes LoRA adapters of a small Llama on preference pairs with the DPO loss."""

import argparse
import random
import tempfile
from collections import defaultdict

import torch
import torch.nn.functional as F
from peft import LoraConfig, TaskType, get_peft_model
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader
from transformers import LlamaConfig, LlamaForCausalLM, set_seed

VOCAB_SIZE = 40


def make_pair():
    """A prompt of digits: the preferred answer sorts them, and the other is noise."""
    prompt = [random.randrange(2, 12) for _ in range(random.randint(3, 6))]
    return {
        "prompt": [*prompt, 1],
        "chosen": sorted(prompt),
        "rejected": [random.randrange(2, VOCAB_SIZE) for _ in prompt],
    }


def collate(pairs):
    """Stacks the chosen answers above the rejected ones."""
    rows = [(pair["prompt"], pair[side]) for side in ("chosen", "rejected") for pair in pairs]
    ids = [torch.tensor(prompt + answer) for prompt, answer in rows]
    labels = [torch.tensor([-100] * len(prompt) + answer) for prompt, answer in rows]
    return {
        "input_ids": pad_sequence(ids, batch_first=True),
        "labels": pad_sequence(labels, batch_first=True, padding_value=-100),
    }


def answer_logps(model, batch):
    logits = model(input_ids=batch["input_ids"], use_cache=False).logits[:, :-1]
    return -F.cross_entropy(logits.transpose(1, 2), batch["labels"][:, 1:], reduction="none").sum(1)


@torch.compile
def dpo_loss(model, batch, beta):
    with torch.no_grad(), model.disable_adapter():
        reference = answer_logps(model, batch)
    chosen, rejected = (beta * (answer_logps(model, batch) - reference)).chunk(2)
    loss = -F.logsigmoid(chosen - rejected).mean()
    metrics = {
        "loss": loss.item(),
        "margin": (chosen - rejected).mean().item(),
        "accuracy": (chosen > rejected).float().mean().item(),
    }
    return loss, metrics


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--beta", type=float, default=0.5)
    parser.add_argument("--rank", type=int, default=4)
    args = parser.parse_args()

    set_seed(11)
    config = LlamaConfig(
        vocab_size=VOCAB_SIZE, hidden_size=32, intermediate_size=64, num_hidden_layers=1, num_attention_heads=2
    )
    lora = LoraConfig(task_type=TaskType.CAUSAL_LM, r=args.rank, target_modules=["q_proj", "v_proj"])
    model = get_peft_model(LlamaForCausalLM(config), lora)
    model.print_trainable_parameters()
    loader = DataLoader([make_pair() for _ in range(48)], batch_size=8, collate_fn=collate)
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=5e-3)

    for epoch in range(args.epochs):
        history = defaultdict(list)
        for batch in loader:
            loss, metrics = dpo_loss(model, batch, args.beta)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            for name, value in metrics.items():
                history[name].append(value)
        means = {name: sum(values) / len(values) for name, values in history.items()}
        print(f"epoch {epoch}: reward accuracy {means['accuracy']:.2f}")
        print(f"OUT epoch {epoch} loss {means['loss']:.3f} margin {means['margin']:.3f}")

    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)


if __name__ == "__main__":
    main()
