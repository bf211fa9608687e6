"""Adapts a language model to lift engineers' maintenance logs with AdaLoRA."""

import argparse
import tempfile

import torch
from peft import AdaLoraConfig, TaskType, get_peft_model
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader
from transformers import Qwen2Config, Qwen2ForCausalLM, get_linear_schedule_with_warmup, set_seed

VOCAB, PAD = 64, 0


def log_entries(count):
    entries = []
    for _ in range(count):
        start, length = torch.randint(1, 20, ()).item(), torch.randint(6, 20, ()).item()
        entries.append(start + 2 * torch.arange(length))
    return entries


def collate(entries):
    input_ids = pad_sequence(entries, batch_first=True, padding_value=PAD)
    return {
        "input_ids": input_ids,
        "attention_mask": (input_ids != PAD).long(),
        "labels": input_ids.masked_fill(input_ids == PAD, -100),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=2)
    args = parser.parse_args()

    set_seed(11)
    loader = DataLoader(log_entries(48), batch_size=8, shuffle=True, collate_fn=collate)
    steps = args.epochs * len(loader)
    base = Qwen2ForCausalLM(
        Qwen2Config(
            vocab_size=VOCAB,
            hidden_size=32,
            intermediate_size=64,
            num_hidden_layers=1,
            num_attention_heads=4,
            num_key_value_heads=2,
            pad_token_id=PAD,
            use_cache=False,
        )
    )
    config = AdaLoraConfig(
        task_type=TaskType.CAUSAL_LM,
        target_modules=["q_proj", "v_proj", "down_proj"],
        init_r=6,
        target_r=3,
        tinit=2,
        tfinal=2,
        deltaT=2,
        total_step=steps,
        lora_alpha=16,
    )
    model = get_peft_model(base, config)
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=2e-2)
    schedule = get_linear_schedule_with_warmup(optimizer, 1, steps)
    model = torch.compile(model, backend="aot_eager")

    step = 0
    model.train()
    for epoch in range(args.epochs):
        total = 0.0
        for batch in loader:
            loss = model(**batch).loss
            loss.backward()
            optimizer.step()
            schedule.step()
            model.base_model.update_and_allocate(step)
            optimizer.zero_grad()
            total += loss.item()
            step += 1
        print(f"OUT epoch {epoch} loss {total / len(loader):.3f}")

    model.eval()
    with torch.no_grad():
        for entry in log_entries(3):
            print(f"OUT entry of {len(entry)} tokens loss {model(**collate([entry])).loss:.2f}")
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)


if __name__ == "__main__":
    main()
