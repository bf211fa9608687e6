import torch
from torch import nn

JOINTS = ["head", "hand", "foot"]
STRIDE = 2


def draw_blobs(joints, height, width, sigma):
    rows = torch.arange(height).view(-1, 1) - joints[..., 1, None, None]
    columns = torch.arange(width) - joints[..., 0, None, None]
    return torch.exp(-(rows**2 + columns**2) / (2 * sigma**2))


def decode(heatmaps):
    """Each joint's peak, moved a quarter of a cell towards its higher neighbour, and its confidence."""
    batch, joints, height, width = heatmaps.shape
    confidence, peak = heatmaps.flatten(2).max(dim=-1)
    coords = torch.stack([peak % width, peak // width], dim=-1).float()
    for person in range(batch):
        for joint in range(joints):
            heatmap = heatmaps[person, joint]
            x, y = int(coords[person, joint, 0]), int(coords[person, joint, 1])
            if 0 < x < width - 1 and 0 < y < height - 1:
                slope = torch.stack([heatmap[y, x + 1] - heatmap[y, x - 1], heatmap[y + 1, x] - heatmap[y - 1, x]])
                coords[person, joint] += 0.25 * slope.sign()
    return coords * STRIDE, confidence


class PoseEstimator(nn.Module):
    def __init__(self, width=12):
        super().__init__()
        self.heatmaps = nn.Sequential(
            nn.Conv2d(3, width, 3, stride=STRIDE, padding=1, bias=False),
            nn.BatchNorm2d(width),
            nn.ReLU(),
            nn.Conv2d(width, len(JOINTS), 3, padding=1),
        )

    def forward(self, crops):
        return decode(self.heatmaps(crops))
