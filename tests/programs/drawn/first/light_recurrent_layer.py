"""A hand-written gated recurrent layer runs over the frames of an utterance."""

import time

import torch
from torch import nn


class LightRecurrent(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.feed = nn.Linear(width, 2 * width)
        self.recur = nn.Linear(width, 2 * width, bias=False)

    def forward(self, frames):
        fed = self.feed(frames)
        state = torch.zeros_like(frames[:, 0])
        states = []
        for step in range(frames.shape[1]):
            candidate, keep = (fed[:, step] + self.recur(state)).chunk(2, -1)
            keep = keep.sigmoid()
            state = keep * state + (1 - keep) * candidate.relu()
            states.append(state)
        return torch.stack(states, 1)


def program():
    torch.manual_seed(0)
    layer = torch.compile(LightRecurrent(8), backend="aot_eager")
    for _ in range(2):
        start = time.perf_counter()
        layer(torch.randn(2, 160, 8)).mean().backward()
        print(f"step took {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    program()
