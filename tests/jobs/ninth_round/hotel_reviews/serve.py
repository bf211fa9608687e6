"""Rate hotel reviews for several chains, each with its own LoRA adapter on one shared encoder."""

import argparse
import random
from collections import defaultdict

import torch
from peft import LoraConfig, get_peft_model
from transformers import DistilBertConfig, DistilBertForSequenceClassification

CHAINS = ["harbour", "alpine", "metro"]
VOCAB = 120


def load_model():
    config = DistilBertConfig(
        vocab_size=VOCAB, dim=32, n_layers=1, n_heads=2, hidden_dim=64, num_labels=5, initializer_range=0.2
    )
    lora = {"r": 4, "lora_alpha": 8, "target_modules": ["q_lin", "v_lin"], "init_lora_weights": False}
    model = get_peft_model(DistilBertForSequenceClassification(config), LoraConfig(**lora), adapter_name=CHAINS[0])
    for chain in CHAINS[1:]:
        model.add_adapter(chain, LoraConfig(**lora))
    return model.eval()


def incoming(count, rng):
    for _ in range(count):
        yield rng.choice(CHAINS), [rng.randrange(1, VOCAB) for _ in range(rng.randint(5, 30))]


def pad(reviews):
    longest = max(map(len, reviews))
    ids = torch.tensor([review + [0] * (longest - len(review)) for review in reviews])
    return {"input_ids": ids, "attention_mask": (ids != 0).long()}


class Rater:
    def __init__(self, model, backend, batch_size):
        self.model = model
        self.compiled = torch.compile(model, backend=backend)
        self.batch_size = batch_size
        self.waiting = defaultdict(list)
        self.stars = defaultdict(list)

    def submit(self, chain, review):
        self.waiting[chain].append(review)
        if len(self.waiting[chain]) == self.batch_size:
            self.flush(chain)

    def flush(self, chain):
        reviews = self.waiting.pop(chain)
        self.model.set_adapter(chain, inference_mode=True)
        with torch.no_grad():
            logits = self.compiled(**pad(reviews)).logits
        self.stars[chain] += (logits.softmax(-1) @ torch.arange(1.0, 6.0)).tolist()

    def close(self):
        for chain in list(self.waiting):
            self.flush(chain)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reviews", type=int, default=90)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--backend", default="inductor")
    args = parser.parse_args()

    torch.manual_seed(2)
    rater = Rater(load_model(), args.backend, args.batch_size)
    for chain, review in incoming(args.reviews, random.Random(2)):
        rater.submit(chain, review)
    rater.close()
    for chain in CHAINS:
        stars = rater.stars[chain]
        print(f"OUT {chain} reviews {len(stars)} mean {sum(stars) / len(stars):.3f} lowest {min(stars):.3f}")


if __name__ == "__main__":
    main()
