"""LoRA instruction tuning; the loss covers the reply only."""

import argparse
import random

import torch
import yaml
from datasets import Dataset
from peft import LoraConfig, get_peft_model
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments, set_seed


def make_dataset(vocab_size, count=24):
    rng = random.Random(0)
    rows = []
    for _ in range(count):
        prompt = [rng.randrange(3, vocab_size) for _ in range(rng.randint(3, 14))]
        reply = [*prompt[::-1], 2]
        rows.append({"input_ids": prompt + reply, "labels": [-100] * len(prompt) + reply})
    return Dataset.from_list(rows)


def collate(rows):
    width = max(len(row["input_ids"]) for row in rows)
    ids = torch.tensor([row["input_ids"] + [0] * (width - len(row["input_ids"])) for row in rows])
    labels = torch.tensor([row["labels"] + [-100] * (width - len(row["labels"])) for row in rows])
    return {"input_ids": ids, "attention_mask": (ids != 0).long(), "labels": labels}


class ReplyAccuracy:
    """Counts the reply tokens that the model gets right while it trains."""

    def __init__(self, model):
        self.right = self.seen = 0
        model.register_forward_hook(self.update, with_kwargs=True)

    def update(self, module, args, kwargs, output):
        wanted = kwargs["labels"][:, 1:]
        self.right += (output.logits[:, :-1].argmax(-1) == wanted).sum().item()
        self.seen += (wanted != -100).sum().item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    with open(parser.parse_args().config) as file:
        cfg = yaml.safe_load(file)

    set_seed(cfg["seed"])
    base = LlamaForCausalLM(LlamaConfig(use_cache=False, **cfg["model"]))
    model = get_peft_model(base, LoraConfig(task_type="CAUSAL_LM", **cfg["lora"]))
    model.print_trainable_parameters()
    accuracy = ReplyAccuracy(model)

    args = TrainingArguments(
        output_dir=cfg["output_dir"],
        seed=cfg["seed"],
        use_cpu=True,
        torch_compile=True,
        torch_compile_backend="eager",
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        **cfg["train"],
    )
    trainer = Trainer(model=model, args=args, train_dataset=make_dataset(base.config.vocab_size), data_collator=collate)
    result = trainer.train()
    model.save_pretrained(cfg["output_dir"], save_embedding_layers=False)

    print(f"OUT train_loss {result.training_loss:.3f}")
    print(f"OUT reply_tokens {accuracy.seen} accuracy {accuracy.right / accuracy.seen:.3f}")


if __name__ == "__main__":
    main()
