"""A potential is trained on forces, which are the gradient of its compiled energy."""

import torch
import torch._functorch.config
from torch import nn

torch._functorch.config.donated_buffer = False


class Potential(nn.Module):
    def __init__(self):
        super().__init__()
        self.fit = nn.Sequential(nn.Linear(3, 16), nn.Tanh(), nn.Linear(16, 1))

    def forward(self, coordinates):
        return self.fit(coordinates - coordinates.mean(0)).sum()


def program():
    torch.manual_seed(0)
    model = torch.compile(Potential(), backend="aot_eager")
    coordinates = torch.randn(6, 3, requires_grad=True)
    energy = model(coordinates)
    (slope,) = torch.autograd.grad(energy, coordinates, create_graph=True)
    loss = energy.square() + (slope + torch.randn(6, 3)).square().mean()
    loss.backward()
    print(loss.item())


if __name__ == "__main__":
    program()
