"""Train, store and restore a network that predicts generator set points."""

import tempfile
from pathlib import Path

import torch
from torch import nn


class Dispatch(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(6, 3)

    def forward(self, demand):
        return self.layer(demand).sigmoid()


def store(network, path):
    record = {"architecture": type(network).__name__, "layer": network.layer.state_dict()}
    torch.save(record, path)


def restore(architecture, path):
    record = torch.load(path)
    if record["architecture"] != architecture.__name__:
        raise ValueError(f"{path.name} does not hold a {architecture.__name__} network")
    network = architecture()
    network.layer.load_state_dict(record["layer"])
    return network


proxy = torch.compile(Dispatch(), backend="aot_eager")
optimizer = torch.optim.SGD(proxy.parameters(), lr=0.1)
proxy(torch.rand(4, 6)).mean().backward()
optimizer.step()
with tempfile.TemporaryDirectory() as folder:
    store(proxy, Path(folder) / "grid.pt")
    print(restore(Dispatch, Path(folder) / "grid.pt"))
