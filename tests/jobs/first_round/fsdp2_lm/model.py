from dataclasses import dataclass

import torch.nn.functional as F
from torch import nn


@dataclass
class ModelArgs:
    vocab: int = 64
    dim: int = 32
    heads: int = 4
    layers: int = 3
    max_len: int = 32


class Block(nn.Module):
    def __init__(self, layer_id, args):
        super().__init__()
        self.layer_id = layer_id
        self.heads = args.heads
        self.norm1, self.norm2 = nn.RMSNorm(args.dim), nn.RMSNorm(args.dim)
        self.qkv = nn.Linear(args.dim, 3 * args.dim, bias=False)
        self.proj = nn.Linear(args.dim, args.dim, bias=False)
        self.mlp = nn.Sequential(nn.Linear(args.dim, 2 * args.dim), nn.SiLU(), nn.Linear(2 * args.dim, args.dim))

    def forward(self, x):
        batch, length, dim = x.shape
        q, k, v = self.qkv(self.norm1(x)).view(batch, length, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).reshape(batch, length, dim)
        # Deeper layers add less to the residual stream.
        scale = (self.layer_id + 1) ** -0.5
        x = x + scale * self.proj(mixed)
        return x + scale * self.mlp(self.norm2(x))


class LanguageModel(nn.Module):
    def __init__(self, args):
        super().__init__()
        self.tokens = nn.Embedding(args.vocab, args.dim)
        self.positions = nn.Embedding(args.max_len, args.dim)
        self.layers = nn.ModuleList(Block(i, args) for i in range(args.layers))
        self.norm = nn.RMSNorm(args.dim)
        self.output = nn.Linear(args.dim, args.vocab, bias=False)

    def forward(self, ids):
        x = self.tokens(ids) + self.positions.weight[: ids.shape[1]]
        for layer in self.layers:
            x = layer(x)
        return self.output(self.norm(x))
