"""Synthetic question and answer pairs, and a tiny untrained encoder for their words."""

import random

from datasets import Dataset
from transformers import BertConfig, BertModel, BertTokenizer

TOPICS = [
    "invoice",
    "refund",
    "password",
    "shipping",
    "coupon",
    "warranty",
    "address",
    "login",
    "battery",
    "screen",
    "cable",
    "printer",
]
FILLER = [
    "how",
    "do",
    "i",
    "my",
    "the",
    "a",
    "change",
    "find",
    "reset",
    "where",
    "is",
    "can",
    "please",
    "help",
    "with",
    "about",
    "new",
    "old",
]


def pairs(count, seed):
    rng = random.Random(seed)

    def sentence(topics, longest):
        words = topics + rng.choices(FILLER, k=rng.randint(1, longest))
        rng.shuffle(words)
        return " ".join(words)

    topics = [rng.sample(TOPICS, 2) for _ in range(count)]
    return Dataset.from_dict(
        {"anchor": [sentence(each, 6) for each in topics], "positive": [sentence(each, 16) for each in topics]}
    )


def save_encoder(folder):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *TOPICS, *FILLER]
    BertTokenizer(vocab={word: index for index, word in enumerate(words)}).save_pretrained(folder)
    config = BertConfig(
        vocab_size=len(words),
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=64,
        max_position_embeddings=32,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
    )
    BertModel(config).save_pretrained(folder)
