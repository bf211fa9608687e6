"""A loop carries a tensor that its body also captures."""

import torch
from torch._higher_order_ops.while_loop import while_loop


def accumulate(start):
    def more(count, total):
        return count < 3

    def advance(count, total):
        return count + 1, total + start

    return while_loop(more, advance, (torch.tensor(0), start))[1]


def program():
    torch.manual_seed(0)
    torch.compile(accumulate)(torch.ones(3))


if __name__ == "__main__":
    program()
