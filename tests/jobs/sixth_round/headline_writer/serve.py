"""Suggest a headline for each news item as it comes off the wire."""

import torch
from newsroom import build_tokenizer, make_items, train_writer
from transformers import set_seed


def suggest(model, tokenizer, body):
    inputs = tokenizer(f"{body} headline:", return_tensors="pt")
    tokens = model.generate(**inputs, max_new_tokens=6, do_sample=False)
    return tokenizer.decode(tokens[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)


def main():
    set_seed(2)
    tokenizer = build_tokenizer()
    model = train_writer(tokenizer)

    model.generation_config.cache_implementation = "static"
    model.forward = torch.compile(model.forward, fullgraph=True)

    wire = make_items(5, seed=1000)
    exact = 0
    for body, headline in wire:
        suggestion = suggest(model, tokenizer, body)
        exact += suggestion == headline
        print(f"OUT {len(body.split())} words: {suggestion}")
    print(f"OUT exact {exact} of {len(wire)}")


if __name__ == "__main__":
    main()
