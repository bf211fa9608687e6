"""Quantised linear layers of many sizes, with and without a bias, are compiled one by one."""

import torch
from torch import nn


class PackedLinear(nn.Module):
    def __init__(self, inputs, outputs, bias):
        super().__init__()
        self.weight = nn.Parameter(torch.randint(-8, 8, (outputs, inputs), dtype=torch.int8), requires_grad=False)
        self.bias = nn.Parameter(torch.zeros(outputs)) if bias else None

    def forward(self, hidden):
        return nn.functional.linear(hidden, self.weight.float() / 16, self.bias)


def program():
    torch.manual_seed(0)
    widths = [8, 16, 24, 12, 32, 20, 40, 28, 10, 18, 14, 8]
    model = nn.Sequential()
    for index in range(len(widths) - 1):
        layer = PackedLinear(widths[index], widths[index + 1], bias=index % 2 == 0)
        model.append(torch.compile(layer, backend="eager"))
    with torch.no_grad():
        print(model(torch.randn(2, 8)).shape)


if __name__ == "__main__":
    program()
