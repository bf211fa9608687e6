"""Balances the rows and columns of a matrix until it stops changing."""

import torch


def balance(scores):
    plan = scores.exp()
    for _ in range(20):
        plan = plan / plan.sum(dim=0, keepdim=True)
        rows = plan.sum(dim=1, keepdim=True)
        if (rows - 1).abs().max() < 1e-3:
            break
        plan = plan / rows
    return plan


def program():
    torch.manual_seed(0)
    compiled = torch.compile(balance)
    for side in (5, 9):
        print(compiled(torch.randn(side, side)).trace())


if __name__ == "__main__":
    program()
