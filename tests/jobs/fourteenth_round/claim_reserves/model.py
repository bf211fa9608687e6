"""A frequency and severity model of motor insurance policies."""

import torch
from torch import nn
from torch.distributions import Gamma, Poisson


class ClaimModel(nn.Module):
    def __init__(self, cardinalities, numeric, width=32):
        super().__init__()
        self.embeddings = nn.ModuleDict({name: nn.Embedding(size, 4) for name, size in cardinalities.items()})
        self.trunk = nn.Sequential(nn.Linear(4 * len(cardinalities) + numeric, width), nn.SiLU())
        self.frequency = nn.Linear(width, 1)
        self.severity = nn.Linear(width, 1)
        self.log_shape = nn.Parameter(torch.zeros(()))

    def forward(self, policy):
        columns = [table(policy[name]) for name, table in self.embeddings.items()]
        hidden = self.trunk(torch.cat([*columns, policy["numeric"]], dim=-1))
        rate = self.frequency(hidden).squeeze(-1).exp() * policy["exposure"]
        cost = self.severity(hidden).squeeze(-1).exp()
        output = {"reserve": rate * cost}
        if "claims" in policy:
            loss = -Poisson(rate).log_prob(policy["claims"]).mean()
            claimed = policy["claims"] > 0
            if claimed.any():
                shape = self.log_shape.exp() * policy["claims"][claimed]
                average = policy["paid"][claimed] / policy["claims"][claimed]
                loss = loss - Gamma(shape, shape / cost[claimed]).log_prob(average).mean()
            output["loss"] = loss
        return output
