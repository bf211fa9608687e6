import torch
from torch import nn


class Detector:
    def __init__(self):
        self.net = nn.Sequential(nn.Conv2d(3, 8, 3), nn.SiLU(), nn.Conv2d(8, 5, 1))
        self.net = torch.compile(self.net, backend="aot_eager")

    def train(self, steps):
        optimizer = torch.optim.SGD(self.net.parameters(), lr=0.01)
        for _ in range(steps):
            optimizer.zero_grad()
            self.net(torch.randn(2, 3, 16, 16)).square().mean().backward()
            optimizer.step()

    def release(self):
        return torch.jit.trace(self.net.eval(), torch.zeros(1, 3, 16, 16))


detector = Detector()
detector.train(2)
print(detector.release()(torch.randn(1, 3, 16, 16)).shape)
