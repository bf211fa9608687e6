"""One branch of `cond` leaves its input as it is."""

import torch


def shrink(hidden):
    return hidden / 2


def keep(hidden):
    return hidden


def limit(hidden):
    return torch.cond(hidden.norm() > 1, shrink, keep, (hidden,))


def program():
    torch.manual_seed(0)
    torch.compile(limit, backend="aot_eager", fullgraph=True)(torch.ones(3))


if __name__ == "__main__":
    program()
