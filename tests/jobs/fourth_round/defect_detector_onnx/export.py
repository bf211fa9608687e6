"""Exports a surface-defect detector to ONNX for any batch and image size, and runs it with onnxruntime."""

import argparse
import tempfile
from pathlib import Path

import onnxruntime
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim
from transformers import ResNetBackbone, ResNetConfig


class DefectDetector(nn.Module):
    """Finds defects as the peaks of a heat map, and returns the best few of each image."""

    def __init__(self, max_detections=5):
        super().__init__()
        config = ResNetConfig(
            embedding_size=8,
            hidden_sizes=[8, 16],
            depths=[1, 1],
            layer_type="basic",
            out_features=["stage1", "stage2"],
        )
        self.backbone = ResNetBackbone(config)
        self.lateral = nn.Conv2d(16, 8, 1)
        self.heat = nn.Conv2d(8, 1, 3, padding=1)
        self.extent = nn.Conv2d(8, 2, 3, padding=1)
        self.max_detections = max_detections
        self.stride = 4

    def forward(self, images):
        # The line cameras give 0 to 255, and the lab's scanner 0 to 1.
        if images.max() > 1:
            images = images / 255
        fine, coarse = self.backbone((images - 0.45) / 0.25).feature_maps
        features = fine + F.interpolate(self.lateral(coarse), size=fine.shape[-2:], mode="nearest")
        heat = self.heat(features).sigmoid()
        peaks = heat * (F.max_pool2d(heat, 3, stride=1, padding=1) == heat)
        scores, cells = peaks.flatten(1).topk(self.max_detections)

        columns = int(heat.shape[-1])
        centres = torch.stack([cells % columns, cells // columns], dim=-1) + 0.5
        extents = F.softplus(self.extent(features)).flatten(2).gather(2, cells.unsqueeze(1).expand(-1, 2, -1))
        half = extents.transpose(1, 2) / 2
        return torch.cat([centres - half, centres + half], dim=-1) * self.stride, scores


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--max-detections", type=int, default=5)
    args = parser.parse_args()

    torch.manual_seed(4)
    model = DefectDetector(args.max_detections).eval()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "detector.onnx")
        torch.onnx.export(
            model,
            (255 * torch.rand(2, 3, 64, 96),),
            path,
            input_names=["images"],
            output_names=["boxes", "scores"],
            dynamic_shapes={"images": {0: Dim("batch"), 2: Dim("height"), 3: Dim("width")}},
            dynamo=True,
        )
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])

    generator = torch.Generator().manual_seed(1)
    for batch, height, width, white in [(2, 64, 96, 255), (1, 48, 48, 1), (3, 80, 128, 255), (2, 72, 60, 1)]:
        images = white * torch.rand(batch, 3, height, width, generator=generator)
        boxes, scores = session.run(None, {"images": images.numpy()})
        best = " ".join(f"{edge:.1f}" for edge in boxes[0, 0])
        print(f"OUT {batch}x{height}x{width} best box {best} mean score {scores.mean():.3f}")


if __name__ == "__main__":
    main()
