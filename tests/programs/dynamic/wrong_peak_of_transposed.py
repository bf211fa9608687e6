"""Finds the strongest cell of a spectrogram, as a frame and a band."""

import torch


def loudness(spectrogram):
    by_frame = spectrogram.t()
    return by_frame.abs() * 2


def strongest_cell(spectrogram):
    bands = spectrogram.size(0)
    levels = loudness(spectrogram)
    height = levels.amax()
    position = levels.argmax()
    frame = position // bands
    band = position % bands
    return {"frame": frame, "band": band, "height": height}


def program():
    torch.manual_seed(0)
    compiled = torch.compile(strongest_cell, dynamic=True)
    for bands, frames in ((6, 10), (7, 13)):
        compiled(torch.randn(bands, frames))


if __name__ == "__main__":
    program()
