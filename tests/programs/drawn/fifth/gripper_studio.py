"""Fit a gripper's action model and keep a history of its progress."""

import torch
from torch import nn


class ActionModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = nn.Linear(12, 8)
        self.decode = nn.Linear(4, 3)

    def losses(self, camera, motion):
        mean, spread = self.encode(camera).chunk(2, dim=1)
        fit = (self.decode(mean) - motion).abs().mean()
        prior = (mean.square() + spread.exp() - spread - 1).mean()
        figures = {"fit": fit.item()}
        figures["prior"] = prior.item()
        return fit + 0.1 * prior, figures

    def forward(self, camera, motion):
        return self.losses(camera / 255, motion)


model = ActionModel()
model.forward = torch.compile(model.forward, backend="aot_eager")
history = []
for _ in range(3):
    total, figures = model(255 * torch.rand(5, 12), torch.randn(5, 3))
    total.backward()
    history.append(figures)
print(len(history))
