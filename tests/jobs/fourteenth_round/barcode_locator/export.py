"""Train the barcode locator, export it to ONNX for the handheld scanners, and try it on photos of several sizes."""

import argparse
import tempfile
from pathlib import Path

import onnxruntime
import torch
import torch.nn.functional as F
from model import BarcodeLocator


def make_photo(height, width, barcode=True):
    photo = 0.6 + 0.05 * torch.randn(height, width)
    mask = torch.zeros(height, width)
    if barcode:
        top = 4 * int(torch.randint((height - 12) // 4, ()))
        left = 4 * int(torch.randint((width - 20) // 4, ()))
        photo[top : top + 12, left : left + 20] = torch.arange(20) % 2
        mask[top : top + 12, left : left + 20] = 1
    return photo, mask


def fit(model, steps):
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    for _ in range(steps):
        photos, masks = (torch.stack(each) for each in zip(*(make_photo(32, 48) for _ in range(8)), strict=True))
        loss = F.binary_cross_entropy_with_logits(model.heatmap(photos[:, None]), F.avg_pool2d(masks, model.stride))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return loss.item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=150)
    parser.add_argument("--output", type=Path, help="where to keep the ONNX file")
    args = parser.parse_args()

    torch.manual_seed(6)
    model = BarcodeLocator()
    print(f"OUT fit loss {fit(model, args.steps):.2f}")
    model.eval()

    photos = [make_photo(32, 48)[0], make_photo(50, 70)[0], make_photo(40, 40, False)[0], make_photo(61, 33)[0]]
    with tempfile.TemporaryDirectory() as folder:
        path = args.output or Path(folder) / "barcode_locator.onnx"
        torch.onnx.export(
            model,
            (photos[1],),
            path,
            input_names=["photo"],
            output_names=["box", "confidence"],
            dynamic_shapes={"photo": {0: "height", 1: "width"}},
            dynamo=True,
        )
        runtime = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    for photo in photos:
        box, confidence = runtime.run(None, {"photo": photo.numpy()})
        print(f"OUT photo {photo.shape[0]}x{photo.shape[1]} box {box.tolist()} confidence {confidence:.2f}")


if __name__ == "__main__":
    main()
