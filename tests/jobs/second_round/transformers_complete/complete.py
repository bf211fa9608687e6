"""Completes batches of prompts with a small causal language model and a static cache."""

import argparse
import json
import logging
import random
import time
from pathlib import Path

import torch
from transformers import Qwen2Config, Qwen2ForCausalLM, set_seed

log = logging.getLogger("complete")
PAD, VOCAB = 0, 128


def prompt_batches(count, batch_size):
    rng = random.Random(4)
    prompts = [[rng.randrange(3, VOCAB) for _ in range(rng.randint(3, 24))] for _ in range(count)]
    prompts.sort(key=len)
    for start in range(0, count, batch_size):
        rows = prompts[start : start + batch_size]
        width = max(map(len, rows))
        ids = torch.tensor([[PAD] * (width - len(row)) + row for row in rows])
        yield {"input_ids": ids, "attention_mask": (ids != PAD).long()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompts", type=int, default=13)
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--new-tokens", type=int, default=6)
    parser.add_argument("--backend", default="eager")
    parser.add_argument("--out", type=Path, default=Path("completions.json"))
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO)
    set_seed(8)

    config = Qwen2Config(
        vocab_size=VOCAB,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=64,
        initializer_range=0.2,
        pad_token_id=PAD,
    )
    model = Qwen2ForCausalLM(config).eval()
    model.generation_config.cache_implementation = "static"
    model.forward = torch.compile(model.forward, backend=args.backend, fullgraph=True)

    completions = []
    for number, batch in enumerate(prompt_batches(args.prompts, args.batch_size)):
        started = time.perf_counter()
        result = model.generate(
            **batch,
            max_new_tokens=args.new_tokens,
            do_sample=False,
            return_dict_in_generate=True,
            output_scores=True,
        )
        tokens = result.sequences[:, -args.new_tokens :]
        scores = model.compute_transition_scores(result.sequences, result.scores, normalize_logits=True)
        log.info("batch %d: %.0f tokens/s", number, tokens.numel() / (time.perf_counter() - started))
        print(f"OUT batch {number} logprob {scores.mean():.3f} first {tokens[0].tolist()}")
        completions += tokens.tolist()
    args.out.write_text(json.dumps(completions))


if __name__ == "__main__":
    main()
