"""The trainable networks are compiled, and sampling then runs the averaged copy."""

import copy

import torch
from torch import nn


class Student(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(8, 8)

    def forward(self, latent):
        return latent - 0.2 * self.mix(latent).tanh()


def program():
    torch.manual_seed(0)
    networks = {"student": Student()}
    networks["average"] = copy.deepcopy(networks["student"]).eval()
    for name, network in networks.items():
        if name != "average":
            network.compile()
    sampler = networks.get("average", networks["student"])
    latent = torch.randn(2, 8)
    with torch.no_grad():
        for _ in range(4):
            latent = sampler(latent)
    print(latent.sum())


if __name__ == "__main__":
    program()
