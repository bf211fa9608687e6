"""A trainer keeps a moving average of the weights, keyed by parameter name."""

import torch
from torch import nn


class MovingAverage:
    def __init__(self, model, decay=0.5):
        self.decay = decay
        self.shadow = {name: weight.detach().clone() for name, weight in model.named_parameters()}

    @torch.no_grad()
    def update(self, model):
        for name, weight in model.named_parameters():
            if name in self.shadow:
                self.shadow[name].lerp_(weight, 1 - self.decay)


def program():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(6, 12), nn.GELU(), nn.Linear(12, 1))
    average = MovingAverage(model)
    model = torch.compile(model, backend="eager")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    points, pressure = torch.randn(16, 6), torch.randn(16, 1)
    for _ in range(4):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(points), pressure)
        loss.backward()
        optimizer.step()
        average.update(model)
        print(loss.item(), sum(weight.sum() for weight in average.shadow.values()).item())


if __name__ == "__main__":
    program()
