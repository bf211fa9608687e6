import numpy as np
import torch


@torch.library.custom_op("frontend::compand", mutates_args=())
def compand(wave: torch.Tensor) -> torch.Tensor:
    samples = wave.numpy()
    return torch.from_numpy(np.sign(samples) * np.log1p(np.abs(samples)))


@torch.compile(backend="aot_eager", fullgraph=True)
def features(wave):
    centred = wave - wave.mean(dim=-1, keepdim=True)
    squeezed = compand(centred)
    return squeezed.square().mean(dim=-1)


print(features(torch.randn(3, 400)))
