"""Decodes frames until a gate says to stop."""

import torch


def advance(frame, frames):
    frame = frame * 0.9 + 0.1
    frames += [frame]
    return frame


def decode(frame):
    frames = []
    while True:
        frame = advance(frame, frames)
        if frame.sigmoid().mean() > 0.99 or len(frames) == 12:
            return torch.stack(frames)


def program():
    torch.manual_seed(0)
    torch.compile(decode, backend="eager")(torch.zeros(4))


if __name__ == "__main__":
    program()
