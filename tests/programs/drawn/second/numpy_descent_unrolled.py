"""A NumPy simulation of noisy descent is compiled whole, with its loop over steps."""

import time

import numpy as np
import torch


@torch.compile
def residuals(start, samples, rate):
    error = start.copy()
    history = np.zeros((len(samples), *start.shape))
    for step in range(len(samples)):
        overlap = np.einsum("rd,rd->r", error, samples[step])
        error = error - rate * overlap[:, None] * samples[step]
        history[step] = error
    return (history**2).sum(axis=-1)


def program():
    samples = np.random.default_rng(0).normal(size=(40, 4, 8))
    for _ in range(2):
        began = time.perf_counter()
        curve = residuals(np.ones((4, 8)), samples, 0.05)
        print(curve[-1].mean(), f"{time.perf_counter() - began:.3f} s")


if __name__ == "__main__":
    program()
