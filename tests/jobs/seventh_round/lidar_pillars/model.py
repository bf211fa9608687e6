import torch
from torch import nn


class PillarEncoder(nn.Module):
    """Pools the points of a sweep (x, y, z, intensity) into a bird's-eye grid of features."""

    def __init__(self, reach=16.0, cells=16, channels=8):
        super().__init__()
        self.reach, self.cells, self.channels = reach, cells, channels
        self.point_net = nn.Sequential(nn.Linear(4, channels), nn.LayerNorm(channels), nn.ReLU())

    def forward(self, points):
        canvas = points.new_zeros(self.cells * self.cells, self.channels)
        points = points[(points[:, :2].abs() < self.reach).all(dim=1)]
        if len(points) > 0:
            position = (points[:, :2] + self.reach) * self.cells / (2 * self.reach)
            cell = position.long()
            features = self.point_net(torch.cat([position - cell - 0.5, points[:, 2:]], dim=1))
            index = (cell[:, 1] * self.cells + cell[:, 0]).unsqueeze(1).expand_as(features)
            canvas = canvas.scatter_reduce(0, index, features, "amax")
        return canvas.T.reshape(1, self.channels, self.cells, self.cells)


class OccupancyNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = PillarEncoder()
        self.head = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 1, 1))

    def forward(self, points):
        if points[:, 3].max() > 1:  # Older sensors report intensity from 0 to 255.
            points = torch.cat([points[:, :3], points[:, 3:] / 255], dim=1)
        return self.head(self.encoder(points))[0, 0].sigmoid()
