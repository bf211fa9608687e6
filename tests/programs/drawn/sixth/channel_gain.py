"""Apply per-channel gains to sensor readings with a library operator."""

import torch

library = torch.library.Library("sensors", "DEF")
library.define("apply_gain(Tensor readings, Tensor gains, Tensor result) -> ()")


def apply_gain(readings, gains, result):
    torch.mul(readings, gains, out=result)


library.impl("apply_gain", apply_gain, "CPU")
library.impl("apply_gain", lambda readings, gains, result: None, "Meta")


def calibrate(readings, gains):
    result = torch.zeros_like(readings)
    torch.ops.sensors.apply_gain(readings, gains, result)
    return result + 0.25


torch.manual_seed(0)
readings, gains = torch.rand(6, 8), torch.rand(8) + 1
print("mean level", torch.compile(calibrate, backend="aot_eager")(readings, gains).mean().item())
