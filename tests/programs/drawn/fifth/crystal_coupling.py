"""Couple the features of a crystal's sites through a table of coefficients."""

import torch

coefficients = torch.eye(6).roll(1, 0).to_sparse()


@torch.compile(fullgraph=True, backend="aot_eager")
def couple(table, features):
    return torch.sparse.mm(table, features).tanh()


print(couple(coefficients, torch.randn(6, 3)).shape)
