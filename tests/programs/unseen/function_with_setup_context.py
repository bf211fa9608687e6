"""Rounds with a straight-through gradient, in the style that has `setup_context`."""

import torch


class Rounded(torch.autograd.Function):
    @staticmethod
    def forward(level):
        return level.round()

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, gradient):
        return gradient

    @staticmethod
    def jvp(ctx, tangent):
        return tangent


def quantize(level):
    return Rounded.apply(level * 4) / 4


def program():
    torch.manual_seed(0)
    torch.compile(quantize, backend="eager")(torch.rand(3, requires_grad=True))


if __name__ == "__main__":
    program()
