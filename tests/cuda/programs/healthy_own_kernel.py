"""Scale values with a tuned kernel of our own, which is first tried eagerly."""

import torch
import triton
import triton.language as tl

FACTOR = tl.constexpr(3.0)


@triton.jit
def scaled(values):
    return values * FACTOR


@triton.autotune([triton.Config({"BLOCK": 64}), triton.Config({"BLOCK": 256})], key=["count"])
@triton.jit
def scale_kernel(source, target, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + at, scaled(tl.load(source + at, mask=at < count)), mask=at < count)


def scale(x):
    x = x.exp()
    out, count = torch.empty_like(x), x.numel()
    scale_kernel[lambda meta: (triton.cdiv(count, meta["BLOCK"]),)](x, out, count)
    return out + 1


def program():
    torch.manual_seed(0)
    print(scale(torch.randn(100, device="cuda")).sum().item())
    compiled = torch.compile(scale)
    for count in (1000, 3000):
        print(compiled(torch.randn(count, device="cuda")).sum().item())


if __name__ == "__main__":
    program()
