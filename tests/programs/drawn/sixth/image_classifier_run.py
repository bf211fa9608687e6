"""Train an image classifier for an epoch, then continue from its checkpoint."""

import tempfile
from pathlib import Path

import torch
from torch import nn


def run_epoch(checkpoint):
    net = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 5))
    if checkpoint.exists():
        net.load_state_dict(torch.load(checkpoint)["weights"])
    net = torch.compile(net, backend="aot_eager")
    optimizer = torch.optim.SGD(net.parameters(), lr=0.05)
    for _ in range(2):
        logits = net(torch.rand(4, 3, 8, 8))
        nn.functional.cross_entropy(logits, torch.randint(5, (4,))).backward()
        optimizer.step()
        optimizer.zero_grad()
    torch.save({"weights": net.state_dict()}, checkpoint)


with tempfile.TemporaryDirectory() as folder:
    for _ in range(2):
        run_epoch(Path(folder) / "last.pt")
print("done")
