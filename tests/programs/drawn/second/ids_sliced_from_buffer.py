"""A server warms up a shard's masking function with slices of one buffer, then serves requests of any length."""

import torch


@torch.compile(dynamic=True, backend="eager")
def local_ids(ids, first, last):
    mine = (ids >= first) & (ids < last)
    return (ids - first) * mine, ~mine


def program():
    staging = torch.randint(0, 400, (32,))
    for count in (32, 16, 8):
        local_ids(staging[:count], 100, 200)
    for count in (12, 1, 5):
        shifted, _ = local_ids(torch.randint(0, 400, (count,)), 100, 200)
        print(shifted.shape)


if __name__ == "__main__":
    program()
