"""Train the pose estimator briefly and export it, decoding included, for any number of person crops."""

import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
from pose import JOINTS, STRIDE, PoseEstimator, draw_blobs

HEIGHT, WIDTH = 32, 24


def make_crops(count):
    joints = torch.rand(count, len(JOINTS), 2) * torch.tensor([WIDTH - 1, HEIGHT - 1])
    return draw_blobs(joints, HEIGHT, WIDTH, sigma=2.0) + 0.05 * torch.randn(count, 3, HEIGHT, WIDTH), joints


def train(model, steps=100):
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    for _ in range(steps):
        crops, joints = make_crops(16)
        target = draw_blobs(joints / STRIDE, HEIGHT // STRIDE, WIDTH // STRIDE, sigma=1.0)
        loss = F.mse_loss(model.heatmaps(crops), target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return model.eval()


def main():
    torch.manual_seed(1)
    model = train(PoseEstimator())

    example, _ = make_crops(4)
    people = torch.export.Dim("people", max=64)
    program = torch.export.export(model, (example,), dynamic_shapes={"crops": {0: people}})
    with tempfile.TemporaryDirectory() as folder:
        torch.export.save(program, Path(folder, "pose.pt2"))
        exported = torch.export.load(Path(folder, "pose.pt2")).module()

    for count in (2, 7, 20):
        crops, joints = make_crops(count)
        with torch.no_grad():
            coords, confidence = exported(crops)
            torch.testing.assert_close((coords, confidence), model(crops))
        error = (coords - joints).norm(dim=-1).mean()
        print(f"OUT people {count} error {error:.2f} px confidence {confidence.mean():.2f}")


if __name__ == "__main__":
    main()
