"""Train a small network as CUDA graphs, on batches of three sizes."""

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.wide = nn.Linear(256, 8192)
        self.mix = nn.Linear(8192, 8192)
        self.head = nn.Linear(8192, 10)

    def forward(self, x):
        x = torch.relu(self.wide(x))
        x = self.mix(x)
        return self.head(torch.tanh(x))


def program():
    torch.manual_seed(0)
    model = Net().cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    compiled = torch.compile(model, mode="reduce-overhead")
    for rows in (256, 256, 256, 384, 384, 384, 512, 512, 512):
        loss = compiled(torch.randn(rows, 256, device="cuda")).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(round(loss.item(), 6))


if __name__ == "__main__":
    program()
