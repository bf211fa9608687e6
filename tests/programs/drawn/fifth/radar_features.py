"""Extract features from radar returns with optional argument checks."""

import functools

import torch

CHECKS = False


def checked(function):
    @functools.wraps(function)
    def guarded(*tensors):
        if CHECKS and not all(tensor.ndim == 2 for tensor in tensors):
            raise TypeError("expected matrices")
        return function(*tensors)

    return guarded


@checked
def power(echo):
    return echo.square()


@checked
def decibels(echo):
    return 10 * echo.log1p()


@checked
def centre(echo):
    return echo - echo.mean(1, keepdim=True)


@checked
def whiten(echo):
    return echo / echo.std(1, keepdim=True)


@checked
def doppler(echo):
    return echo - echo.roll(1, 0)


@checked
def smooth(echo):
    return (echo + echo.roll(1, 1)) / 2


@checked
def clip(echo):
    return echo.clamp(-3, 3)


@checked
def rectify(echo):
    return echo.relu()


@checked
def integrate(echo):
    return echo.cumsum(1)


@checked
def normalise(echo):
    return echo.softmax(1)


steps = [power, decibels, centre, whiten, doppler, smooth, clip, rectify, integrate, normalise]
pipeline = [torch.compile(step, backend="eager") for step in steps]
signal = torch.randn(4, 16)
for step in pipeline:
    signal = step(signal)
print(signal.shape)
