"""Calls a module whose `forward` is compiled, so the line does not show `self`."""

import torch


class Shift(torch.nn.Module):
    @torch.compile(backend="eager")
    def forward(self, x, shift):
        return x * 2 + shift.sum()


model = Shift()
for length in (3, 4):
    batch = torch.ones(length), torch.ones(2)
    print(model(*batch).sum().item())
