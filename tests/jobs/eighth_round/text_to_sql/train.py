"""Tune a small language model with AdaLoRA to turn questions about a shop's tables into SQL."""

import argparse
import random

import torch
from peft import AdaLoraConfig, TaskType, get_peft_model
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader
from transformers import Qwen2Config, Qwen2ForCausalLM, get_linear_schedule_with_warmup, set_seed

TABLES = ["orders", "refunds", "parcels"]
COLUMNS = ["price", "weight", "quantity"]
FUNCTIONS = {"total": "SUM", "average": "AVG", "largest": "MAX"}
FILTERS = {"today": "day", "abroad": "country", "unpaid": "status"}
WORDS = ["<pad>", "<sql>", "<end>", "of", "SELECT", "FROM", "WHERE", "AND", "(", ")", "=", "?"]
WORDS += [*TABLES, *COLUMNS, *FUNCTIONS, *FUNCTIONS.values(), *FILTERS, *FILTERS.values()]
IDS = {word: i for i, word in enumerate(WORDS)}


def make_examples(size, seed):
    rng = random.Random(seed)
    examples = []
    for _ in range(size):
        table, column, function = rng.choice(TABLES), rng.choice(COLUMNS), rng.choice(sorted(FUNCTIONS))
        filters = rng.sample(sorted(FILTERS), rng.choice([0, 0, 0, 1, 1, 2]))
        question = " ".join([function, column, "of", table, *filters, "<sql>"])
        query = f"SELECT {FUNCTIONS[function]} ( {column} ) FROM {table}"
        if filters:
            query += " WHERE " + " AND ".join(f"{FILTERS[each]} = ?" for each in filters)
        prompt = [IDS[word] for word in question.split()]
        answer = [IDS[word] for word in [*query.split(), "<end>"]]
        examples.append((torch.tensor(prompt + answer), torch.tensor([-100] * len(prompt) + answer)))
    return examples


def collate(examples):
    inputs, labels = zip(*examples, strict=True)
    input_ids = pad_sequence(inputs, batch_first=True)
    return {
        "input_ids": input_ids,
        "attention_mask": (input_ids != IDS["<pad>"]).long(),
        "labels": pad_sequence(labels, batch_first=True, padding_value=-100),
    }


@torch.no_grad()
def evaluate(model, loader):
    model.eval()
    right = total = 0
    for batch in loader:
        guesses = model(**batch).logits[:, :-1].argmax(-1)
        labels = batch["labels"][:, 1:]
        right += (guesses == labels).sum().item()
        total += (labels != -100).sum().item()
    return right / total


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--backend", default="inductor")
    args = parser.parse_args()

    set_seed(0)
    train_loader = DataLoader(make_examples(76, seed=1), args.batch_size, shuffle=True, collate_fn=collate)
    val_loader = DataLoader(make_examples(20, seed=2), args.batch_size, collate_fn=collate)
    steps = args.epochs * len(train_loader)

    config = Qwen2Config(
        vocab_size=len(WORDS),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.1,
        pad_token_id=IDS["<pad>"],
        use_cache=False,
    )
    adapter = AdaLoraConfig(
        task_type=TaskType.CAUSAL_LM,
        target_modules=["q_proj", "v_proj", "down_proj"],
        init_r=6,
        target_r=3,
        lora_alpha=32,
        tinit=3,
        tfinal=4,
        deltaT=2,
        total_step=steps,
    )
    model = get_peft_model(Qwen2ForCausalLM(config), adapter)
    model = torch.compile(model, backend=args.backend)
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=2e-2)
    schedule = get_linear_schedule_with_warmup(optimizer, 2, steps)

    step = 0
    for epoch in range(args.epochs):
        model.train()
        total = 0.0
        for batch in train_loader:
            loss = model(**batch).loss
            loss.backward()
            optimizer.step()
            schedule.step()
            model.base_model.update_and_allocate(step)
            optimizer.zero_grad()
            total += loss.item()
            step += 1
        accuracy = evaluate(model, val_loader)
        print(f"OUT epoch {epoch} loss {total / len(train_loader):.3f} token accuracy {accuracy:.3f}")

    ranks = [sum(kept) for kept in model.peft_config["default"].rank_pattern.values()]
    print(f"OUT ranks kept {ranks}")


if __name__ == "__main__":
    main()
