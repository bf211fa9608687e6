"""Counts the rules that match exactly one cell."""

import numpy as np
import torch


def count_units(rules, cells):
    units = 0
    for rule in rules:
        matches = rule * cells
        if np.count_nonzero(matches) == 1:
            units += 1
    return units


def program():
    torch.manual_seed(0)
    torch.compile(count_units, backend="eager")([np.eye(3)[0], np.ones(3)], np.ones(3))


if __name__ == "__main__":
    program()
