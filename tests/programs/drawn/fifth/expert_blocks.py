"""Run a stack of expert layers that share one accumulation kernel."""

import torch


@torch.library.custom_op("experts::accumulate", mutates_args=["total"])
def accumulate(total: torch.Tensor, update: torch.Tensor) -> None:
    total += update


@torch.compiler.nested_compile_region
def layer(total, tokens):
    accumulate(total, tokens)
    return total * 0.5


@torch.compile(fullgraph=True, backend="aot_eager")
def stack(total, tokens):
    return layer(total, layer(total, tokens))


with torch.no_grad():
    print(stack(torch.zeros(4, 8), torch.randn(4, 8)).shape)
