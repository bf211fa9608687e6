import torch
from peft import LoraConfig, inject_adapter_in_model
from torch import nn


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(nn.Linear(8, 8) for _ in range(2))

    def forward(self, x):
        for block in self.blocks:
            x = block(x).tanh()
        return x


transformer = torch.compile(Transformer(), backend="eager")
noise = torch.randn(1, 8)
print(transformer(noise).shape)
look = LoraConfig(r=2, target_modules=r"blocks\.\d+")
inject_adapter_in_model(look, transformer)
print(transformer(noise).shape)
