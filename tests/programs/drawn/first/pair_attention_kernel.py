"""A protein model calls a pair attention kernel that is registered as a custom op."""

import torch


@torch.library.custom_op("folding::pair_attention", mutates_args=())
def pair_attention(queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    weights = (queries @ keys.transpose(-1, -2)).softmax(-1)
    return (weights @ values).contiguous()


@pair_attention.register_fake
def pair_attention_fake(queries, keys, values):
    return torch.empty_like(queries)


def layer(pairs):
    rows, columns, _ = pairs.shape
    heads = pairs.view(rows, columns, 2, 4).transpose(1, 2)
    mixed = pair_attention(heads * 0.5, heads, heads)
    return pairs + mixed.transpose(1, 2).reshape(rows, columns, 8)


def program():
    torch.manual_seed(0)
    print(torch.compile(layer)(torch.randn(6, 6, 8)).sum())


if __name__ == "__main__":
    program()
