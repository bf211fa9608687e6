"""The body of a loop writes to the tensor that it carries."""

import torch
from torch._higher_order_ops.while_loop import while_loop


def count_up(start):
    def more(count, total):
        return count < 3

    def advance(count, total):
        total.add_(1)
        return count + 1, total.clone()

    return while_loop(more, advance, (torch.tensor(0), start.clone()))[1]


def program():
    torch.manual_seed(0)
    torch.compile(count_up, backend="aot_eager")(torch.ones(3))


if __name__ == "__main__":
    program()
