import torch
from torch import nn


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.stages = nn.ModuleList(nn.Linear(16, 16) for _ in range(4))

    def run_stages(self, x, stages):
        for stage in stages:
            x = x + stage(x).tanh()
        return x

    def settle(self, x):
        torch._dynamo.graph_break()
        return x / x.norm(dim=-1, keepdim=True)

    def forward(self, x):
        x = self.run_stages(x, self.stages[:2])
        x = self.settle(x)
        return self.run_stages(x, self.stages[2:])


torch.manual_seed(0)
model = torch.compile(Denoiser(), backend="eager")
latent = torch.randn(2, 16)
with torch.no_grad():
    for _ in range(4):
        latent = model(latent)
print(latent.sum())
