"""A weight average is keyed by parameter name before compiling, and updated from the compiled model."""

import torch
from torch import nn


class Average:
    def __init__(self, model):
        self.shadow = {name: value.detach().clone() for name, value in model.named_parameters()}

    def update(self, model):
        for name, value in model.named_parameters():
            if name in self.shadow:
                self.shadow[name].lerp_(value.detach(), 0.5)


def program():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Linear(8, 1))
    average = Average(network)
    model = torch.compile(network, backend="aot_eager")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    points, pressure = torch.randn(16, 4), torch.randn(16, 1)
    for _ in range(3):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(points), pressure).backward()
        optimizer.step()
        average.update(model)
        predicted = torch.func.functional_call(network, average.shadow, (points,))
        print("validation", nn.functional.mse_loss(predicted, pressure).item())


if __name__ == "__main__":
    program()
