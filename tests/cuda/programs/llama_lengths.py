"""Serve two lengths of text with a small Llama, as CUDA graphs."""

import torch
import transformers

config = transformers.LlamaConfig(
    vocab_size=128, hidden_size=32, intermediate_size=48, num_hidden_layers=2, num_attention_heads=2, use_cache=False
)
compiled = torch.compile(transformers.LlamaModel(config).eval().cuda(), mode="reduce-overhead")
with torch.no_grad():
    for length in (11, 19):
        compiled(input_ids=torch.randint(128, (3, length), device="cuda"))
