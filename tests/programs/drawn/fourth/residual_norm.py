import torch


@torch.library.custom_op("layers::rescale", mutates_args=())
def rescale(x: torch.Tensor, gain: torch.Tensor) -> torch.Tensor:
    wide = x.float()
    return (wide * wide.square().mean(-1, keepdim=True).rsqrt() * gain).to(x.dtype)


@rescale.register_fake
def _(x, gain):
    return x * gain


def layer(x, gain):
    return x + rescale(x, gain)


torch.manual_seed(0)
hidden = torch.randn(4, 16, dtype=torch.bfloat16)
print(torch.compile(layer)(hidden, torch.rand(16))[0])
