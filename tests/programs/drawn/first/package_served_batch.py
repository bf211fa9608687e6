"""A scorer is packaged with AOTInductor from one example and then serves a batch of requests."""

import tempfile
from pathlib import Path

import torch
from torch import nn


class Scorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 2)

    def forward(self, features):
        return self.linear(features.tanh()).sigmoid()


def program():
    torch.manual_seed(0)
    model = Scorer().eval()
    exported = torch.export.export(model, (torch.randn(1, 4),))
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        path = torch._inductor.aoti_compile_and_package(exported, package_path=str(Path(folder) / "scorer.pt2"))
        served = torch._inductor.aoti_load_package(path)
        requests = torch.randn(3, 4)
        scores = served(requests)
        print(scores)


if __name__ == "__main__":
    program()
