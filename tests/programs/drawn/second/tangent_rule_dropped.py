"""A rounding Function passes tangents straight through, and a compiled function takes its jvp."""

import torch


class RoundThrough(torch.autograd.Function):
    @staticmethod
    def forward(value):
        return value.round()

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, grad):
        return grad

    @staticmethod
    def jvp(ctx, tangent):
        return tangent


def quantise(value):
    return RoundThrough.apply(value * 4) / 4


def sensitivity(value, direction):
    return torch.func.jvp(quantise, (value,), (direction,))[1]


def program():
    torch.manual_seed(0)
    compiled = torch.compile(sensitivity, backend="aot_eager")
    print(compiled(torch.randn(5), torch.ones(5)))


if __name__ == "__main__":
    program()
