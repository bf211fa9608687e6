"""Fit the boundary values of a heat problem on tensors with named columns."""

import torch
from torch import nn


class Columns(torch.Tensor):
    headings = ()


def named(values, headings):
    result = values.as_subclass(Columns)
    result.headings = headings
    return result


field = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 1))
optimizer = torch.optim.Adam(field.parameters())
field = torch.compile(field, backend="aot_eager")
for _ in range(3):
    points = named(torch.rand(10, 2), ["x", "t"])
    temperature = named(field(points), ["u"])
    loss = nn.functional.mse_loss(temperature, named(torch.zeros(10, 1), ["u"]))
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
print("done")
