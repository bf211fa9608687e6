"""Under autocast, only the first block gets single precision."""

import torch


def mix(hidden, weight):
    return hidden @ weight


def program():
    torch.manual_seed(0)
    compiled, hidden, weight = torch.compile(mix, backend="eager"), torch.ones(2, 3), torch.ones(3, 3)
    with torch.autocast("cpu", torch.bfloat16):
        for _ in range(3):
            hidden = compiled(hidden, weight)


if __name__ == "__main__":
    program()
