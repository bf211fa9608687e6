"""Completes half-typed shell commands with a byte-level Llama, using `generate` and a static key-value cache."""

import argparse
import time

import torch
from transformers import ByT5Tokenizer, LlamaConfig, LlamaForCausalLM, LogitsProcessor, LogitsProcessorList

REQUESTS = [
    {"line": "git che", "limit": 6},
    {"line": "docker compose up --", "limit": 8},
    {"line": "l", "limit": 4},
    {"line": "kubectl get pods --namespace sta", "limit": 8},
    {"line": "tar -xzf ", "limit": 12},
    {"line": "find . -name '*.log' -mtime +30 -exec gz", "limit": 10},
]


class PrintableOnly(LogitsProcessor):
    """A completion must never hold a control character, or the terminal would act on it."""

    def __init__(self, tokenizer):
        self.bias = torch.full((len(tokenizer),), -torch.inf)
        self.bias[tokenizer.convert_tokens_to_ids([chr(code) for code in range(32, 127)])] = 0

    def __call__(self, input_ids, scores):
        return scores + self.bias


def load_model(tokenizer):
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=64,
        initializer_range=0.2,
        pad_token_id=tokenizer.pad_token_id,
        eos_token_id=tokenizer.eos_token_id,
    )
    model = LlamaForCausalLM(config).eval()
    model.generation_config.cache_implementation = "static"
    model.forward = torch.compile(model.forward, fullgraph=True)
    return model


def complete(model, tokenizer, line, limit, penalty):
    inputs = tokenizer(line, add_special_tokens=False, return_tensors="pt")
    outputs = model.generate(
        **inputs,
        max_new_tokens=limit,
        do_sample=False,
        repetition_penalty=penalty,
        logits_processor=LogitsProcessorList([PrintableOnly(tokenizer)]),
        return_dict_in_generate=True,
        output_scores=True,
    )
    scores = model.compute_transition_scores(outputs.sequences, outputs.scores, normalize_logits=True)
    return tokenizer.decode(outputs.sequences[0, inputs.input_ids.size(1) :]), scores.mean().item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repetition-penalty", type=float, default=1.2)
    args = parser.parse_args()

    torch.manual_seed(0)
    tokenizer = ByT5Tokenizer()
    model = load_model(tokenizer)
    for request in REQUESTS:
        started = time.perf_counter()
        text, score = complete(model, tokenizer, request["line"], request["limit"], args.repetition_penalty)
        print(f"OUT {request['line']!r} -> {text!r} {score:.3f}")
        print(f"took {time.perf_counter() - started:.2f} s")


if __name__ == "__main__":
    main()
