"""Learn how to round the weights of a language model's blocks to four bits."""

import torch
from torch import nn

GROUP = 8


def to_four_bits(weight, nudge):
    groups = weight.reshape(-1, GROUP)
    step = groups.abs().amax(dim=1, keepdim=True).clamp(min=1e-5) / 7
    scaled = groups / step + nudge
    levels = (scaled.round() - scaled).detach() + scaled
    return (levels.clamp(-8, 7) * step).reshape(weight.shape)


quantize = torch.compile(to_four_bits, backend="aot_eager")


def tune(weight):
    nudge = nn.Parameter(torch.zeros(weight.numel() // GROUP, GROUP))
    samples = torch.randn(4, weight.shape[1])
    for _ in range(2):
        error = samples @ (quantize(weight, nudge) - weight).T
        error.square().mean().backward()
        nudge.data -= 0.01 * nudge.grad.sign()
        nudge.grad = None
    with torch.no_grad():
        return quantize(weight, nudge)


shapes = {"query": (64, 32), "key": (16, 32), "out": (32, 64), "up": (96, 32), "down": (32, 96)}
for name, shape in shapes.items():
    print(name, tune(nn.Parameter(torch.randn(shape), requires_grad=False)).shape)
