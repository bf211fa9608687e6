"""Programs in each of which one line, marked `slow`, does hundreds of times the work of the others."""

import torch
import torch.nn.functional as F

import compdbg


def products(x, small, large):
    a = x[:4, :8] @ small
    b = x @ large  # slow
    return a.sum() + b[0, 0]


def fused(x, y):
    a = y * 2 + 1
    b = (x.exp() + 1).log().sin().tanh()  # slow
    return a, b + a[0]


def with_a_break(x):
    y = x[:8] + 1
    z = ordered(x)
    return y * z[:8]


@torch.compiler.disable
def ordered(x):
    return x.sort().values  # slow


def convolved(image, kernel):
    image = image[:, :, :64] * 2
    maps = F.conv2d(image, kernel, padding=3)  # slow
    return maps[:, :1, :4, :4].relu()


def same_kernel_twice(small, large):
    first = small.erf().atan() @ small[:16]
    second = large.erf().atan()  # slow
    return first, second[:16] @ small[:16]


class Trained(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.wide = torch.nn.Linear(8, 8), torch.nn.Linear(1024, 1024, bias=False)

    def forward(self, x):
        side = self.first(x[:4, :8]).tanh()
        main = self.wide(x)  # slow
        return side, main


PROGRAMS = {
    "two matrix products": (lambda: products, [(256, 768), (8, 8), (768, 768)], {}),
    "a fused kernel": (lambda: fused, [(400_000,), (16,)], {}),
    "eager code between graphs": (lambda: with_a_break, [(100_000,)], {"backend": "eager"}),
    "a convolution, with aot_eager": (lambda: convolved, [(2, 32, 64, 64), (64, 32, 7, 7)], {"backend": "aot_eager"}),
    "one kernel for two lines": (lambda: same_kernel_twice, [(32, 16), (40_000, 16)], {"dynamic": True}),
    "a training step": (Trained, [(256, 1024)], {}),
}


def recording(name):
    build, shapes, options = PROGRAMS[name]
    with compdbg.record() as recorded:
        result = torch.compile(build(), **options)(*map(torch.randn, shapes))
        if build is Trained:
            sum(each.sum() for each in result).backward()
    return recorded
