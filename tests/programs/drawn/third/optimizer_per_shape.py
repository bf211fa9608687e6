"""An optimizer compiles its update with static shapes and applies it to each parameter."""

import torch
from torch import nn


@torch.compile(fullgraph=True, dynamic=False, backend="aot_eager")
def signed_update(weight, grad, average):
    average.lerp_(grad, 0.1)
    weight.sub_(average.sign() * 0.01)


class SignMomentum(torch.optim.Optimizer):
    def __init__(self, params):
        super().__init__(params, {})

    @torch.no_grad()
    def step(self):
        for weight in self.param_groups[0]["params"]:
            average = self.state[weight].setdefault("average", torch.zeros_like(weight))
            signed_update(weight.data, weight.grad, average)


def program():
    torch.manual_seed(0)
    widths = [4, 8, 12, 16, 20, 24, 2]
    model = nn.Sequential(*(nn.Linear(widths[i], widths[i + 1]) for i in range(6)))
    optimizer = SignMomentum(model.parameters())
    model(torch.randn(3, 4)).square().mean().backward()
    optimizer.step()


if __name__ == "__main__":
    program()
