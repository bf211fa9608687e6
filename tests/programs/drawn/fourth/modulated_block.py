import torch
from torch import nn


@torch.library.custom_op("blocks::modulate", mutates_args=())
def modulate(x: torch.Tensor, gain: torch.Tensor, eps: float = 1e-6) -> torch.Tensor:
    return nn.functional.layer_norm(x, x.shape[-1:], eps=eps) * (1 + gain)


@modulate.register_fake
def _(x, gain, eps):
    return torch.empty_like(x)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.condition = nn.Linear(8, 32)
        self.out = nn.Linear(32, 32)
        self.eps = 1e-6

    def forward(self, x, step):
        gain = self.condition(step)
        h = modulate(x, gain, self.eps)
        return x + self.out(h)


block = torch.compile(Block(), backend="aot_eager")
with torch.no_grad():
    print(block(torch.randn(4, 32), torch.randn(4, 8)).shape)
