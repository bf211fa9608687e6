"""As in a notebook, a custom op's backward is corrected and the compiled function is run again."""

import torch


@torch.library.custom_op("lab::triple", mutates_args=())
def triple(values: torch.Tensor) -> torch.Tensor:
    return values * 3



@triple.register_fake
def triple_fake(values):
    return torch.empty_like(values)


def loss_of(values):
    return triple(values).sum()


def gradient():
    torch.compiler.reset()
    values = torch.ones(4, requires_grad=True)
    torch.compile(loss_of)(values).backward()
    return values.grad


def program():
    triple.register_autograd(lambda ctx, grad: grad * 2)
    print("first draft", gradient())
    triple.register_autograd(lambda ctx, grad: grad * 3)
    print("corrected", gradient())


if __name__ == "__main__":
    program()
