"""Defines the function at fault before it imports torch."""


def scale(image, offset):
    strip = (image.size(0) > 32) ^ (offset > 3)
    return image * (0.5 if strip else 1.0) + offset


import torch  # noqa: E402

print(torch.compile(scale, backend="eager", dynamic=True)(torch.ones(40, 2), 2).sum().item())
