"""A hook that scales a layer's gradient is added after the compiled function has run once."""

import torch
from torch import nn

torch.manual_seed(0)
adapter = nn.Linear(4, 4)


def damp(module, grads):
    return (grads[0] * 0.1,)


def score(features):
    return adapter(features).tanh().sum()


def program():
    compiled = torch.compile(score, backend="aot_eager")
    features = torch.randn(2, 4, requires_grad=True)
    compiled(features)
    adapter.register_full_backward_pre_hook(damp)
    print("compiled", torch.autograd.grad(compiled(features), features)[0].norm())
    print("eager   ", torch.autograd.grad(score(features), features)[0].norm())


if __name__ == "__main__":
    program()
