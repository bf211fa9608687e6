"""A sampler pickles its compiled log density to hand it to the process of each chain."""

import pickle

import torch


def log_density(scale):
    return -0.5 * (scale / 10).square().sum()


class Stepper:
    def __init__(self, density):
        self.density = torch.compile(density, backend="eager")


def program():
    stepper = Stepper(log_density)
    print(stepper.density(torch.ones(2)))
    payload = pickle.dumps(stepper)
    print(len(payload))


if __name__ == "__main__":
    program()
