"""Runs a recurrence over the steps of a sequence."""

import torch


def step(state, frame):
    return (state + frame).tanh()


@torch.compile(backend="eager")
def run(frames):
    frames = frames * 0.5
    state = frames.new_zeros(frames.size(1))
    position = 0
    while position < frames.size(0):
        state = step(state, frames[position])
        position += 1
    return state


for steps in (2, 3, 5):
    print(round(run(torch.ones(steps, 4)).sum().item(), 3))
