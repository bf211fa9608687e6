"""A transformer computes its rotary table inside a device block."""

import torch


def embed(tokens):
    with torch.device("cpu"):
        angles = torch.outer(torch.arange(6.0), 0.5 ** torch.arange(4.0))
    return tokens * angles.cos()


def program():
    print(torch.compile(embed, fullgraph=True, backend="eager")(torch.randn(6, 4)).sum())


if __name__ == "__main__":
    program()
