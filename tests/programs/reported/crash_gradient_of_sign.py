"""Applies a momentum update with the gradients of two penalties, the second of which is flat."""

import torch


def momentum(velocity, gradient):
    kept = 0.9 * velocity
    return kept + gradient


def program():
    torch.manual_seed(0)
    compiled = torch.compile(momentum)
    weights = torch.randn(12, requires_grad=True)
    velocity = torch.zeros(12)
    for penalty in (torch.square, torch.sgn):
        (gradient,) = torch.autograd.grad(penalty(weights).sum(), weights)
        velocity = compiled(velocity, gradient)
        print(velocity.norm())


if __name__ == "__main__":
    program()
