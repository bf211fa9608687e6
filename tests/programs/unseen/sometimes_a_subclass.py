"""Gets a subclass of tensor at first, and a plain one later."""

import torch


class Pending(torch.Tensor):
    pass


def project(hidden):
    return hidden * 2 + 1


def program():
    torch.manual_seed(0)
    compiled = torch.compile(project, backend="eager")
    compiled(torch.ones(3).as_subclass(Pending))
    compiled(torch.ones(3))


if __name__ == "__main__":
    program()
