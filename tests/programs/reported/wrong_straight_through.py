"""Takes the gradient of a quantization error through a straight-through rounding function."""

import torch


class RoundThrough(torch.autograd.Function):
    @staticmethod
    def forward(values):
        return (values * 4).round() / 4

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, grad):
        return grad


def error(weights, target):
    levels = RoundThrough.apply(weights)
    return (levels - target).square().sum()


def step(weights, target):
    slope = torch.func.grad(error)(weights, target)
    return weights - 0.1 * slope


def program():
    torch.manual_seed(0)
    compiled = torch.compile(step)
    for count in (6, 10):
        print(compiled(torch.randn(count), torch.randn(count)))


if __name__ == "__main__":
    program()
