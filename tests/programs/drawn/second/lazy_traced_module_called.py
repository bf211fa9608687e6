"""A traced preprocessing step is kept as a lazy graph module and called from a compiled function."""

import torch
from torch.fx._lazy_graph_module import _LazyGraphModule


def whiten(pixels):
    return (pixels - 0.5) / 0.25


def program():
    prepare = _LazyGraphModule.from_graphmodule(torch.fx.symbolic_trace(whiten))

    def brightness(pixels):
        prepared = prepare(pixels.clamp(0, 1))
        return prepared.mean()

    print(torch.compile(brightness, backend="eager", fullgraph=True)(torch.rand(3, 4, 4)))


if __name__ == "__main__":
    program()
