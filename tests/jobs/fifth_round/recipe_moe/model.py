"""A one-block character language model whose feed-forward layer is a top-1 mixture of experts."""

import torch
import torch.nn.functional as F
from torch import nn


class MixtureOfExperts(nn.Module):
    def __init__(self, width, experts):
        super().__init__()
        self.router = nn.Linear(width, experts, bias=False)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)) for _ in range(experts)
        )

    def forward(self, hidden):
        tokens = hidden.flatten(0, 1)
        probs = self.router(tokens).softmax(-1)
        gate, choice = probs.max(-1)
        mixed = torch.zeros_like(tokens)
        for index, expert in enumerate(self.experts):
            (rows,) = torch.where(choice == index)
            mixed.index_add_(0, rows, expert(tokens[rows]) * gate[rows, None])
        load = torch.bincount(choice, minlength=len(self.experts)) / len(tokens)
        balance = len(self.experts) * (load * probs.mean(0)).sum()
        return mixed.view_as(hidden), balance


class RecipeModel(nn.Module):
    def __init__(self, vocab_size, context, width=32, heads=2, experts=3):
        super().__init__()
        self.heads = heads
        self.embed = nn.Embedding(vocab_size, width)
        self.position = nn.Parameter(0.02 * torch.randn(context, width))
        self.attention_norm = nn.RMSNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.moe_norm = nn.RMSNorm(width)
        self.moe = MixtureOfExperts(width, experts)
        self.head = nn.Linear(width, vocab_size)

    def forward(self, tokens, targets):
        hidden = self.embed(tokens) + self.position
        q, k, v = self.qkv(self.attention_norm(hidden)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        hidden = hidden + F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        mixed, balance = self.moe(self.moe_norm(hidden))
        return F.cross_entropy(self.head(hidden + mixed).flatten(0, 1), targets.flatten()), balance
