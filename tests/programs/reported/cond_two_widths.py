"""Describes a batch by its fine features when the signal is strong, else by its coarse ones."""

import torch


def use_fine(fine, coarse):
    return fine.tanh()


def use_coarse(fine, coarse):
    return coarse.tanh()


def describe(fine, coarse):
    strong = fine.abs().mean() > 0.5
    chosen = torch.cond(strong, use_fine, use_coarse, (fine, coarse))
    return chosen.sum(dim=1)


def program():
    torch.manual_seed(0)
    compiled = torch.compile(describe, fullgraph=True)
    for fine_width, coarse_width in ((8, 8), (12, 6)):
        print(compiled(torch.randn(4, fine_width), torch.randn(4, coarse_width)))


if __name__ == "__main__":
    program()
