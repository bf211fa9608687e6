"""Adapts a small language model with AdaLoRA to shorten subtitle lines to their reading budget."""

import argparse
import random
import tempfile

import torch
from peft import AdaLoraConfig, TaskType, get_peft_model
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader
from transformers import OPTConfig, OPTForCausalLM, get_linear_schedule_with_warmup, set_seed

PAD, SEP, EOS = 0, 1, 2
FILLERS = range(3, 8)
WORDS = range(8, 24)


def lines(count, seed):
    rng = random.Random(seed)
    pairs = []
    for _ in range(count):
        spoken = [rng.choice(FILLERS if rng.random() < 0.35 else WORDS) for _ in range(rng.randint(4, 11))]
        pairs.append((spoken, [word for word in spoken if word not in FILLERS]))
    return pairs


def collate(pairs):
    ids = [torch.tensor([*spoken, SEP, *short, EOS]) for spoken, short in pairs]
    labels = [torch.tensor([-100] * (len(spoken) + 1) + [*short, EOS]) for spoken, short in pairs]
    ids = pad_sequence(ids, batch_first=True, padding_value=PAD)
    return {
        "input_ids": ids,
        "attention_mask": (ids != PAD).long(),
        "labels": pad_sequence(labels, batch_first=True, padding_value=-100),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--lr", type=float, default=2e-2)
    args = parser.parse_args()

    set_seed(2)
    train = DataLoader(lines(48, seed=0), batch_size=8, shuffle=True, collate_fn=collate)
    valid = DataLoader(lines(16, seed=1), batch_size=8, collate_fn=collate)
    steps = args.epochs * len(train)

    base = OPTForCausalLM(
        OPTConfig(
            vocab_size=24,
            hidden_size=32,
            word_embed_proj_dim=32,
            ffn_dim=64,
            num_hidden_layers=2,
            num_attention_heads=2,
            max_position_embeddings=32,
            dropout=0.0,
            init_std=0.1,
            pad_token_id=PAD,
            bos_token_id=SEP,
            eos_token_id=EOS,
            use_cache=False,
        )
    )
    config = AdaLoraConfig(
        task_type=TaskType.CAUSAL_LM,
        target_modules=["q_proj", "v_proj"],
        init_r=6,
        target_r=3,
        lora_alpha=16,
        tinit=2,
        tfinal=2,
        deltaT=2,
        total_step=steps,
    )
    model = get_peft_model(base, config)
    compiled = torch.compile(model, backend="eager")
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=args.lr)
    schedule = get_linear_schedule_with_warmup(optimizer, 1, steps)

    step = 0
    for epoch in range(args.epochs):
        compiled.train()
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

        compiled.eval()
        with torch.no_grad():
            held_out = sum(compiled(**batch).loss.item() for batch in valid) / len(valid)
        print(f"OUT epoch {epoch} train {total / len(train):.3f} valid {held_out:.3f}")

    print("OUT ranks", [sum(kept) for kept in model.peft_config["default"].rank_pattern.values()])
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder, save_embedding_layers=False)


if __name__ == "__main__":
    main()
