"""The models that the benchmarks measure."""

import torch
from transformers import GPT2Config, GPT2LMHeadModel

VOCABULARY = 512


def gpt2(layers: int = 12, width: int = 64) -> torch.nn.Module:
    """GPT-2 with random weights. Graphs and guards depend on the depth, so a narrow one compiles like a wide one."""
    torch.manual_seed(0)
    config = GPT2Config(
        n_layer=layers,
        n_embd=width,
        n_head=4,
        vocab_size=VOCABULARY,
        n_positions=1024,
        use_cache=False,
        bos_token_id=0,
        eos_token_id=0,
    )
    return GPT2LMHeadModel(config).eval()


def tokens(batch: int, length: int) -> torch.Tensor:
    return torch.randint(VOCABULARY, (batch, length))
