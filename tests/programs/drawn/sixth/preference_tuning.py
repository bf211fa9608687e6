"""Run the four networks of a PPO fine-tune, compiled layer by layer."""

import torch
from torch import nn


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.RMSNorm(16)
        self.mix = nn.Linear(16, 16)

    def forward(self, hidden):
        update = self.mix(self.norm(hidden)).relu()
        return hidden + update


class Network(nn.Module):
    def __init__(self, frozen):
        super().__init__()
        self.embed = nn.Embedding(50, 16)
        self.layers = nn.ModuleList(Layer() for _ in range(2))
        self.requires_grad_(not frozen)
        for layer in self.layers:
            layer.compile(backend="aot_eager")

    def forward(self, ids):
        hidden = self.embed(ids)
        for layer in self.layers:
            hidden = layer(hidden)
        return hidden


policy, value = Network(frozen=False), Network(frozen=False)
reference, reward = Network(frozen=True).eval(), Network(frozen=True).eval()
for _ in range(2):
    prompt = torch.randint(50, (1, 24))
    answer = torch.randint(50, (1, 28))
    with torch.no_grad():
        policy(prompt)
        for position in range(24, 28):
            policy(answer[:, position : position + 1])
        baseline = reference(answer)
        score = reward(answer).mean()
    drift = (policy(answer) - baseline).square().mean()
    (drift + (value(answer).mean() - score).square()).backward()
print("done")
