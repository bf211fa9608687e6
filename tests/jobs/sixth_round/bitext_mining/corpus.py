"""A toy parallel corpus, and an untrained encoder with its vocabulary."""

import random

from datasets import Dataset
from transformers import BertConfig, BertModel, BertTokenizer

WORDS = 40


def make_pairs(count, seed):
    rng = random.Random(seed)
    sentences = [rng.sample(range(WORDS), rng.randint(3, 12)) for _ in range(count)]
    return Dataset.from_dict(
        {
            "english": [" ".join(f"en{word}" for word in words) for words in sentences],
            "welsh": [" ".join(f"cy{word}" for word in reversed(words)) for words in sentences],
        }
    )


def save_encoder(folder):
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    tokens += [f"{language}{word}" for language in ("en", "cy") for word in range(WORDS)]
    BertTokenizer(vocab={token: index for index, token in enumerate(tokens)}).save_pretrained(folder)
    config = BertConfig(
        vocab_size=len(tokens),
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=64,
        max_position_embeddings=32,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
    )
    BertModel(config).save_pretrained(folder)
