"""Toy news items, and a small language model trained to follow each with its headline."""

import random

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

SUBJECTS = ["council", "union", "museum", "airline", "hospital", "league"]
VERBS = ["approves", "rejects", "delays", "announces"]
OBJECTS = ["budget", "merger", "strike", "expansion", "review"]
FILLER = ["on", "monday", "after", "long", "talks", "officials", "said", "today", "in", "town"]


def make_items(count, seed):
    rng = random.Random(seed)
    items = []
    for _ in range(count):
        headline = [rng.choice(words) for words in (SUBJECTS, VERBS, OBJECTS)]
        body = rng.choices(FILLER, k=rng.randint(1, 8)) + headline + rng.choices(FILLER, k=rng.randint(2, 12))
        items.append((" ".join(body), " ".join(headline)))
    return items


def build_tokenizer():
    words = ["<pad>", "<unk>", "<eos>", "headline:", *SUBJECTS, *VERBS, *OBJECTS, *FILLER]
    backend = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, unk_token="<unk>"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, pad_token="<pad>", unk_token="<unk>", eos_token="<eos>", padding_side="left"
    )


def train_writer(tokenizer, steps=150):
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=64,
        pad_token_id=tokenizer.pad_token_id,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
    )
    model = LlamaForCausalLM(config)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
    for step in range(steps):
        texts = [f"{body} headline: {headline} <eos>" for body, headline in make_items(32, seed=step)]
        batch = tokenizer(texts, padding=True, return_tensors="pt")
        labels = batch["input_ids"].clone()
        labels[:, :-4] = -100
        model(**batch, labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return model.eval()
