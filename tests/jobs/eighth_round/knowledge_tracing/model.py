"""A recurrent model of what a student knows, given the exercises answered so far."""

import torch
from torch import nn
from torch.nn import functional as F


class Tracer(nn.Module):
    def __init__(self, skills, width=32, smoothness=0.05):
        super().__init__()
        self.skills = skills
        self.smoothness = smoothness
        self.interaction = nn.Embedding(2 * skills, width)
        self.cell = nn.GRUCell(width, width)
        self.forgetting = nn.Parameter(torch.full((width,), -3.0))
        self.mastery = nn.Linear(width, skills)

    def forward(self, skill, correct, days, mask):
        inputs = self.interaction(skill + self.skills * correct)
        state = inputs.new_zeros(inputs.size(0), inputs.size(2))
        states = []
        for step in range(inputs.size(1)):
            state = state * torch.exp(-F.softplus(self.forgetting) * days[:, step, None])
            states.append(state)
            state = self.cell(inputs[:, step], state)
        mastery = self.mastery(torch.stack(states, dim=1))
        logits = mastery.gather(2, skill.unsqueeze(2)).squeeze(2)

        loss = F.binary_cross_entropy_with_logits(logits[mask], correct[mask].float())
        if self.training:
            change = mastery.sigmoid().diff(dim=1)[mask[:, 1:]]
            loss = loss + self.smoothness * change.abs().mean()
        return {"loss": loss, "logits": logits}
