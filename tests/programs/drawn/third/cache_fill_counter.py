"""A key cache counts its filled slots in a Python int while tokens are decoded one by one."""

import torch
from torch import nn


class KeyCache(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("keys", torch.zeros(32, 8))
        self.filled = 0

    def append(self, key):
        self.keys[self.filled] = key
        self.filled += 1
        return self.keys


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.to_key = nn.Linear(8, 8)
        self.cache = KeyCache()

    def forward(self, token):
        keys = self.cache.append(self.to_key(token))
        return (keys @ token).softmax(0) @ keys


def program():
    torch.manual_seed(0)
    decoder = torch.compile(Decoder(), backend="aot_eager")
    token = torch.randn(8)
    with torch.no_grad():
        for _ in range(6):
            token = decoder(token)
    print(token.sum())


if __name__ == "__main__":
    program()
