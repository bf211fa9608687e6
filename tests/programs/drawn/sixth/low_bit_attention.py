"""Score queries against keys that an operator has rounded to four bits."""

import torch


@torch.library.custom_op("lowbit::round_keys", mutates_args=())
def round_keys(keys: torch.Tensor) -> torch.Tensor:
    step = keys.abs().amax(dim=-1, keepdim=True) / 7
    return ((keys / step).round() * step).permute(0, 2, 1)


@round_keys.register_fake
def round_keys_shape(keys):
    batch, length, width = keys.shape
    return keys.new_empty(batch, width, length)


def scores(queries, keys):
    return torch.bmm(queries, round_keys(keys))


queries, keys = torch.randn(2, 6, 16), torch.randn(2, 10, 16)
print(torch.compile(scores, fullgraph=True)(queries, keys).shape)
