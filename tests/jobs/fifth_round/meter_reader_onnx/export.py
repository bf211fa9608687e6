"""Exports the meter reader to ONNX for any batch size and crop width, and reads some crops with ONNX Runtime."""

import argparse
import tempfile
from pathlib import Path

import onnxruntime
import torch
from reader import HEIGHT, MeterReader, decode


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkpoint", type=Path)
    args = parser.parse_args()

    torch.manual_seed(0)
    model = MeterReader().eval()
    if args.checkpoint:
        model.load_state_dict(torch.load(args.checkpoint))

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "meter_reader.onnx")
        torch.onnx.export(
            model,
            (torch.rand(2, 1, HEIGHT, 64),),
            path,
            input_names=["crops"],
            output_names=["log_probs"],
            dynamic_shapes={"crops": {0: "batch", 3: "width"}},
            dynamo=True,
        )
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])

    rng = torch.Generator().manual_seed(1)
    for batch, width, scale in [(2, 64, 1), (1, 37, 255), (5, 90, 1), (3, 48, 255)]:
        crops = scale * torch.rand(batch, 1, HEIGHT, width, generator=rng)
        log_probs = torch.from_numpy(session.run(None, {"crops": crops.numpy()})[0])
        with torch.no_grad():
            torch.testing.assert_close(log_probs, model(crops), atol=1e-4, rtol=1e-4)
        print(f"OUT {tuple(log_probs.shape)} reads {decode(log_probs[0])} mean {log_probs.mean():.3f}")


if __name__ == "__main__":
    main()
