"""Train the bay classifier, export it to ONNX, and run it on car parks of several sizes."""

import tempfile
from pathlib import Path

import onnxruntime
import torch
import torch.nn.functional as F
from model import BayClassifier


def make_car_park(bays):
    frame = 0.2 * torch.randn(1, 3, 24, 48)
    taken = torch.rand(bays) < 0.5
    boxes = []
    for bay in range(bays):
        row, column = divmod(bay, 6)
        left, top = 8 * column, 12 * row
        right, bottom = left + 7, top + 8 + 3 * row
        if taken[bay]:
            frame[0, :, top + 1 : bottom - 1, left + 1 : right - 1] += 0.5 + torch.rand(3, 1, 1)
        boxes.append([left, top, right, bottom])
    return frame, torch.tensor(boxes), taken


def main():
    torch.manual_seed(1)
    model = BayClassifier()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    for _ in range(40):
        frame, boxes, taken = make_car_park(12)
        loss = F.binary_cross_entropy_with_logits(model(frame, boxes), taken.float())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"OUT loss {loss.item():.2f}")

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "bays.onnx"
        torch.onnx.export(
            model.eval(),
            make_car_park(4)[:2],
            path,
            input_names=["frame", "boxes"],
            output_names=["logits"],
            dynamic_shapes={"frame": None, "boxes": {0: torch.export.Dim("bays")}},
            dynamo=True,
        )
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])

    for bays in (4, 7, 12):
        frame, boxes, taken = make_car_park(bays)
        (logits,) = session.run(None, {"frame": frame.numpy(), "boxes": boxes.numpy()})
        print(f"OUT bays {bays} taken {int(taken.sum())} seen", "".join("x" if z > 0 else "." for z in logits))


if __name__ == "__main__":
    main()
