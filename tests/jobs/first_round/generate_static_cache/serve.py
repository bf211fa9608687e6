"""Answer a queue of completion requests with a static KV cache and a compiled forward."""

import argparse
import json
import logging

import torch
from transformers import Qwen2Config, Qwen2ForCausalLM, set_seed

log = logging.getLogger("serve")
PAD, OFFSET = 0, 3


def encode(text):
    return torch.tensor([[byte + OFFSET for byte in text.encode("ascii")]])


def load_model():
    config = Qwen2Config(
        vocab_size=128 + OFFSET,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=128,
        initializer_range=0.2,
        pad_token_id=PAD,
    )
    model = Qwen2ForCausalLM(config).eval()
    model.generation_config.cache_implementation = "static"
    model.forward = torch.compile(model.forward, backend="eager", fullgraph=True, dynamic=False)
    return model


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("requests", help="one JSON object per line")
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO)

    set_seed(4)
    model = load_model()
    with open(args.requests) as file:
        requests = [json.loads(line) for line in file]

    for request in requests:
        ids = encode(request["prompt"])
        log.info("request %s: %d prompt tokens", request["id"], ids.shape[1])
        output = model.generate(
            ids, attention_mask=torch.ones_like(ids), max_new_tokens=request["max_tokens"], do_sample=False
        )
        print("OUT", request["id"], output[0, ids.shape[1] :].tolist())


if __name__ == "__main__":
    main()
