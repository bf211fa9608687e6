"""A later call runs with another number of threads."""

import torch


def soften(scores):
    return scores.softmax(-1)


def program():
    torch.manual_seed(0)
    compiled, threads = torch.compile(soften, backend="eager"), torch.get_num_threads()
    compiled(torch.ones(3))
    torch.set_num_threads(threads + 1)
    compiled(torch.ones(3))
    torch.set_num_threads(threads)


if __name__ == "__main__":
    program()
