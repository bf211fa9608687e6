"""A compiled function returns a slope, and its caller differentiates that again."""

import torch


def slope(position):
    energy = (position.sin() * position).sum()
    return torch.autograd.grad(energy, position, create_graph=True)[0]


def program():
    position = torch.linspace(0.1, 2.0, 5, requires_grad=True)
    print(torch.autograd.grad(slope(position).sum(), position)[0])
    first = torch.compile(slope, backend="aot_eager")(position)
    curvature = torch.autograd.grad(first.sum(), position)[0]
    print(curvature)


if __name__ == "__main__":
    program()
