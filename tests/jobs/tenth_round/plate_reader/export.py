"""Trains the plate reader briefly, exports it to ONNX and reads a few plates with ONNX Runtime."""

import tempfile
from pathlib import Path

import onnxruntime
import torch
import torch.nn.functional as F
from reader import ALPHABET, HEIGHT, PlateReader, WithDecoding


def render(font, symbols):
    strip = F.pad(font[symbols], (2, 2)).permute(0, 2, 1, 3).flatten(2)
    return (200 * strip + 40 * torch.rand(strip.shape)).unsqueeze(1).to(torch.uint8)


def train(reader, font, steps=120):
    optimizer = torch.optim.Adam(reader.parameters(), lr=0.01)
    for _ in range(steps):
        symbols = torch.randint(1, len(ALPHABET), (16, 5))
        scores = reader(render(font, symbols)).transpose(0, 1)
        optimizer.zero_grad()
        F.ctc_loss(scores, symbols, [len(scores)] * 16, [5] * 16).backward()
        optimizer.step()


def main(path):
    torch.manual_seed(1)
    font = (torch.rand(len(ALPHABET), HEIGHT, 8) > 0.5).float()
    reader = PlateReader()
    train(reader, font)
    model = WithDecoding(reader).eval()
    plates = [render(font, torch.randint(1, len(ALPHABET), (1, length))) for length in (6, 4, 8)]

    torch.onnx.export(
        model,
        (plates[0],),
        path,
        input_names=["crop"],
        output_names=["symbols", "confidence"],
        dynamic_shapes={"crop": {3: torch.export.Dim("width", min=24, max=256)}},
        verbose=False,
    )
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    for crop in plates:
        symbols, confidence = session.run(None, {"crop": crop.numpy()})
        agrees = symbols.tolist() == model(crop)[0].tolist()
        text = "".join(ALPHABET[each] for each in symbols)
        print(f"OUT width {crop.shape[3]} text {text} confidence {confidence:.1f} agrees {agrees}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch, "plate_reader.onnx"))
