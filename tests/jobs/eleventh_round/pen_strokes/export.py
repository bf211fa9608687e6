"""Export the recogniser for the whiteboard app, then try the saved program on drawings of several lengths."""

import tempfile
from pathlib import Path

import torch
from recogniser import ShapeRecogniser
from torch.export import Dim


def drawings(batch, points):
    rng = torch.Generator().manual_seed(points)
    path = torch.randn(batch, points, 2, generator=rng).cumsum(1)
    return torch.cat([path, (torch.rand(batch, points, 1, generator=rng) > 0.1).float()], -1)


def main():
    torch.manual_seed(29)
    model = ShapeRecogniser().eval()
    shapes = {"ink": {0: Dim("batch", max=64), 1: Dim("points", min=4, max=2048)}}
    program = torch.export.export(model, (drawings(2, 50),), dynamic_shapes=shapes)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "shapes.pt2")
        torch.export.save(program, path)
        loaded = torch.export.load(path).module()

    with torch.no_grad():
        for batch, points in [(1, 12), (3, 128), (2, 700)]:
            ink = drawings(batch, points)
            probs = loaded(ink)
            torch.testing.assert_close(probs, model(ink), atol=1e-4, rtol=1e-4)
            print(f"OUT {points} points: shapes {probs.argmax(1).tolist()} confidence {probs.amax(1).mean():.3f}")


if __name__ == "__main__":
    main()
