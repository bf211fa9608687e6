"""Scores outgoing mail for spam with one shared encoder and a LoRA adapter for each tenant."""

import argparse
import random
from collections import defaultdict
from dataclasses import dataclass

import torch
from peft import LoraConfig, get_peft_model
from torch.nn.utils.rnn import pad_sequence
from transformers import DistilBertConfig, DistilBertForSequenceClassification, set_seed

VOCABULARY = 200
RANKS = {"retail": 4, "travel": 4, "banking": 8}


@dataclass
class Request:
    tenant: str
    tokens: torch.Tensor


def load_model():
    config = DistilBertConfig(
        vocab_size=VOCABULARY,
        dim=32,
        n_layers=1,
        n_heads=2,
        hidden_dim=64,
        max_position_embeddings=64,
        initializer_range=0.2,
    )
    adapters = {
        tenant: LoraConfig(task_type="SEQ_CLS", r=rank, target_modules=["q_lin", "v_lin"], init_lora_weights=False)
        for tenant, rank in RANKS.items()
    }
    first, *others = adapters
    model = get_peft_model(DistilBertForSequenceClassification(config), adapters[first], adapter_name=first)
    for tenant in others:
        model.add_adapter(tenant, adapters[tenant])
    return model.eval()


def traffic(ticks):
    rng = random.Random(2)
    for _ in range(ticks):
        yield [
            Request(rng.choice(list(RANKS)), torch.randint(1, VOCABULARY, (rng.randint(6, 40),)))
            for _ in range(rng.randint(1, 6))
        ]


class Scorer:
    def __init__(self, backend):
        self.model = torch.compile(load_model(), backend=backend)

    @torch.inference_mode()
    def __call__(self, requests):
        tokens = pad_sequence([request.tokens for request in requests], batch_first=True)
        tenants = [request.tenant for request in requests]
        logits = self.model(input_ids=tokens, attention_mask=(tokens != 0).long(), adapter_names=tenants).logits
        return logits.softmax(-1)[:, 1].tolist()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ticks", type=int, default=5)
    parser.add_argument("--backend", default="eager")
    args = parser.parse_args()

    set_seed(8)
    scorer = Scorer(args.backend)
    scores = defaultdict(list)
    for requests in traffic(args.ticks):
        for request, score in zip(requests, scorer(requests), strict=True):
            scores[request.tenant].append(score)
    for tenant, seen in sorted(scores.items()):
        print(f"OUT {tenant} mails {len(seen)} mean {sum(seen) / len(seen):.3f} highest {max(seen):.3f}")


if __name__ == "__main__":
    main()
