"""Flags forum posts with one shared classifier and a LoRA adapter for each community's rules."""

import argparse
import random
from collections import Counter
from itertools import islice

import torch
from peft import LoraConfig, get_peft_model
from torch.nn.utils.rnn import pad_sequence
from transformers import DistilBertConfig, DistilBertForSequenceClassification

COMMUNITIES = ["gaming", "parenting", "finance"]
RULES = ["spam", "abuse", "off_topic"]
VOCAB_SIZE = 200
MAX_BATCH = 6


def load_model():
    torch.manual_seed(0)
    config = DistilBertConfig(
        vocab_size=VOCAB_SIZE,
        dim=32,
        n_layers=1,
        n_heads=2,
        hidden_dim=64,
        max_position_embeddings=64,
        num_labels=len(RULES),
        initializer_range=0.2,
    )
    lora = {"r": 4, "lora_alpha": 8, "target_modules": ["q_lin", "v_lin"], "init_lora_weights": False}
    model = get_peft_model(DistilBertForSequenceClassification(config), LoraConfig(**lora), COMMUNITIES[0])
    for community in COMMUNITIES[1:]:
        model.add_adapter(community, LoraConfig(**lora))
    return model.eval()


def incoming_posts(count):
    rng = random.Random(1)
    for _ in range(count):
        tokens = [rng.randrange(1, VOCAB_SIZE) for _ in range(rng.randint(5, 40))]
        yield {"community": rng.choice(COMMUNITIES), "tokens": torch.tensor(tokens)}


class Moderator:
    def __init__(self, backend, threshold=0.6):
        self.model = torch.compile(load_model(), backend=backend)
        self.threshold = threshold

    @torch.inference_mode()
    def review(self, posts):
        input_ids = pad_sequence([post["tokens"] for post in posts], batch_first=True)
        logits = self.model(
            input_ids=input_ids,
            attention_mask=(input_ids != 0).long(),
            adapter_names=[post["community"] for post in posts],
        ).logits
        return [
            {rule: score for rule, score in zip(RULES, scores, strict=True) if score > self.threshold}
            for scores in logits.sigmoid().tolist()
        ]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--backend", default="inductor")
    args = parser.parse_args()

    moderator, queue = Moderator(args.backend), incoming_posts(36)
    flags = {community: Counter() for community in COMMUNITIES}
    highest = dict.fromkeys(COMMUNITIES, 0.0)
    while posts := list(islice(queue, MAX_BATCH)):
        for post, broken in zip(posts, moderator.review(posts), strict=True):
            community = post["community"]
            flags[community].update(broken.keys())
            highest[community] = max([highest[community], *broken.values()])
    for community, counts in flags.items():
        summary = " ".join(f"{rule} {counts[rule]}" for rule in RULES)
        print(f"OUT {community}: {summary} highest {highest[community]:.3f}")


if __name__ == "__main__":
    main()
