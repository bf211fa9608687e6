"""Adapt a language model with AdaLoRA to write a commit message for a diff."""

import argparse

import torch
from peft import AdaLoraConfig, TaskType, get_peft_model
from torch.utils.data import DataLoader
from transformers import LlamaConfig, LlamaForCausalLM, get_linear_schedule_with_warmup, set_seed

PAD, SEP, EOS, VOCAB = 0, 1, 2, 64


def commits(count, seed):
    """Token ids of diffs, each with a message that names its first few symbols."""
    rng = torch.Generator().manual_seed(seed)
    diffs = [
        torch.randint(3, 20, (int(torch.randint(8, 24, (), generator=rng)),), generator=rng).tolist()
        for _ in range(count)
    ]
    return [(diff, [token + 30 for token in diff[:3]] + [EOS]) for diff in diffs]


def collate(pairs):
    width = max(len(diff) + 1 + len(message) for diff, message in pairs)
    input_ids = torch.full((len(pairs), width), PAD)
    labels = torch.full_like(input_ids, -100)
    for row, (diff, message) in enumerate(pairs):
        end = len(diff) + 1 + len(message)
        input_ids[row, :end] = torch.tensor([*diff, SEP, *message])
        labels[row, len(diff) + 1 : end] = torch.tensor(message)
    return {"input_ids": input_ids, "attention_mask": (input_ids != PAD).long(), "labels": labels}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=2)
    args = parser.parse_args()

    set_seed(11)
    train = DataLoader(commits(48, 1), 8, collate_fn=collate)
    valid = DataLoader(commits(16, 2), 8, collate_fn=collate)
    steps = args.epochs * len(train)
    config = LlamaConfig(
        vocab_size=VOCAB,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=2,
        use_cache=False,
    )
    adapter = AdaLoraConfig(
        task_type=TaskType.CAUSAL_LM,
        target_modules=["q_proj", "v_proj"],
        init_r=6,
        target_r=3,
        tinit=2,
        tfinal=3,
        deltaT=2,
        total_step=steps,
    )
    model = get_peft_model(LlamaForCausalLM(config), adapter)
    optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], 2e-2)
    schedule = get_linear_schedule_with_warmup(optimizer, 2, steps)
    compiled = torch.compile(model, backend="eager")

    step = 0
    for epoch in range(args.epochs):
        model.train()
        total = 0.0
        for batch in train:
            loss = compiled(**batch).loss
            loss.backward()
            optimizer.step()
            schedule.step()
            model.base_model.update_and_allocate(step)
            optimizer.zero_grad()
            total += loss.item()
            step += 1
        model.eval()
        with torch.no_grad():
            held_out = sum(compiled(**batch).loss.item() for batch in valid) / len(valid)
        print(f"OUT epoch {epoch} train {total / len(train):.3f} valid {held_out:.3f}")
    print("OUT ranks", [sum(kept) for kept in model.peft_config["default"].rank_pattern.values()])


if __name__ == "__main__":
    main()
