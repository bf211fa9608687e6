"""Train a small stereo matcher and export it with torch.export for cameras of several resolutions."""

import argparse
import io

import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional as F

MAX_DISPARITY = 8
STRIDE = 2


def make_pairs(size, height, width, seed):
    rng = torch.Generator().manual_seed(seed)
    right = F.avg_pool2d(torch.randn(size, 1, height, width, generator=rng), 3, stride=1, padding=1) * 3
    shifts = torch.randint(1, MAX_DISPARITY - 1, (size,), generator=rng)
    left = torch.stack([image.roll(int(shift), dims=-1) for image, shift in zip(right, shifts, strict=True)])
    return left, right, shifts.float().view(-1, 1, 1, 1).expand_as(left)


class Matcher(nn.Module):
    def __init__(self, width=8):
        super().__init__()
        levels = MAX_DISPARITY // STRIDE
        self.features = nn.Sequential(
            nn.Conv2d(1, width, 5, stride=STRIDE, padding=2), nn.ReLU(), nn.Conv2d(width, width, 3, padding=1)
        )
        self.aggregate = nn.Conv2d(levels, levels, 3, padding=1)
        self.register_buffer("candidates", torch.arange(0.0, MAX_DISPARITY, STRIDE).view(1, -1, 1, 1))

    def cost_volume(self, left, right):
        batch, _, height, width = left.shape
        volume = left.new_zeros(batch, self.candidates.size(1), height, width)
        for level in range(self.candidates.size(1)):
            volume[:, level, :, level:] = (left[..., level:] * right[..., : width - level]).sum(dim=1)
        return volume

    def forward(self, left, right):
        size = left.shape[-2:]
        volume = self.cost_volume(F.normalize(self.features(left)), F.normalize(self.features(right)))
        weights = (4 * volume + self.aggregate(volume)).softmax(dim=1)
        disparity = (weights * self.candidates).sum(dim=1, keepdim=True)
        confidence = weights.amax(dim=1, keepdim=True)
        return F.interpolate(disparity, size, mode="bilinear"), F.interpolate(confidence, size, mode="bilinear")


class DepthCamera(nn.Module):
    """Depth in metres, and the distance to the nearest obstacle, for one pair of frames."""

    def __init__(self, matcher, baseline=0.12, min_confidence=0.6, max_range=20.0):
        super().__init__()
        self.matcher = matcher
        self.baseline = baseline
        self.min_confidence = min_confidence
        self.max_range = max_range

    def forward(self, left, right, intrinsics):
        disparity, confidence = self.matcher(left, right)
        focal = float(intrinsics[0, 0])
        depth = focal * self.baseline / disparity.clamp(min=0.1)
        valid = (confidence > self.min_confidence) & (depth < self.max_range)
        nearest = depth[valid].min() if valid.any() else torch.tensor(self.max_range)
        depth[~valid] = 0.0
        return depth, nearest


def intrinsics_for(height, width):
    return torch.tensor([[1.2 * width, 0, width / 2], [0, 1.2 * width, height / 2], [0, 0, 1]])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=30)
    args = parser.parse_args()

    torch.manual_seed(0)
    matcher = Matcher()
    optimizer = torch.optim.Adam(matcher.parameters(), lr=1e-2)
    for step in range(args.steps):
        left, right, truth = make_pairs(8, 24, 32, seed=step)
        loss = F.smooth_l1_loss(matcher(left, right)[0], truth)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"OUT training loss {loss.item():.2f}")

    camera = DepthCamera(matcher).eval()
    left, right, _ = make_pairs(1, 24, 32, seed=100)
    frame = {2: Dim("height", min=16, max=480), 3: Dim("width", min=16, max=640)}
    program = torch.export.export(
        camera,
        (left, right, intrinsics_for(24, 32)),
        dynamic_shapes={"left": frame, "right": frame, "intrinsics": None},
    )
    archive = io.BytesIO()
    torch.export.save(program, archive)
    archive.seek(0)
    deployed = torch.export.load(archive).module()

    with torch.no_grad():
        for height, width in [(24, 32), (36, 48), (48, 80)]:
            left, right, _ = make_pairs(1, height, width, seed=width)
            inputs = (left, right, intrinsics_for(height, width))
            depth, nearest = deployed(*inputs)
            torch.testing.assert_close((depth, nearest), camera(*inputs), atol=1e-4, rtol=1e-4)
            print(f"OUT {width}x{height} coverage {(depth > 0).float().mean():.2f} nearest {nearest:.2f} m")


if __name__ == "__main__":
    main()
