"""Score a batch, with a table that was left on the CPU and an op that CUDA graphs cannot hold."""

import torch


@torch.library.custom_op("scoring::calibrate", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,))
def calibrate(x: torch.Tensor) -> torch.Tensor:
    return x / x.abs().max().item()


@calibrate.register_fake
def _(x):
    return torch.empty_like(x)


def score(x, weight, table):
    hidden = torch.tanh(x @ weight)
    shifted = hidden + table.cumsum(0).to(x.device)
    calibrated = calibrate(shifted @ weight)
    return torch.softmax(calibrated @ weight, dim=-1)


def program():
    compiled = torch.compile(score, mode="reduce-overhead")
    weight, table = torch.randn(64, 64, device="cuda"), torch.rand(64)
    for _ in range(4):
        print(compiled(torch.randn(8, 64, device="cuda"), weight, table).sum().item())


if __name__ == "__main__":
    program()
