"""Normalises recordings of up to a second by their peak and their power."""

import torch


def emphasise(wave):
    return wave - 0.97 * wave.roll(1, dims=1)


def normalise(wave, *, floor):
    shaped = emphasise(wave)
    peak = shaped.abs().amax(dim=1, keepdim=True)
    scaled = shaped / peak.clamp(min=floor)
    power = scaled.square().mean(dim=1, keepdim=True)
    gain = (power + floor).rsqrt()
    return (scaled * gain).tanh()


def program():
    torch.manual_seed(0)
    compiled = torch.compile(normalise)
    for length in (400, 900):
        wave = torch.randn(2, length)
        torch._dynamo.mark_dynamic(wave, 1, min=160, max=16000)
        compiled(wave, floor=1e-4)


if __name__ == "__main__":
    program()
