"""A code model is compiled to speed up generation."""

import torch
from transformers import GPT2Config, GPT2LMHeadModel


def program():
    torch.manual_seed(0)
    config = GPT2Config(
        vocab_size=64, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0
    )
    model = GPT2LMHeadModel(config).eval()
    fast = torch.compile(model)
    prompt = torch.randint(1, 64, (1, 5))
    with torch.no_grad():
        for _ in range(3):
            tokens = fast.generate(prompt, max_new_tokens=6, pad_token_id=0)
    print(tokens)


if __name__ == "__main__":
    program()
