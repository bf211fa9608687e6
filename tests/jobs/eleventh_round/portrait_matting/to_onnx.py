"""Export the matting network to ONNX for frames of any size, and compare the runtime with PyTorch."""

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from matting import Matting


def frames(batch, height, width, peak):
    return peak * torch.rand(batch, 3, height, width, generator=torch.Generator().manual_seed(height))


def main():
    torch.manual_seed(31)
    model = Matting().eval()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "matting.onnx")
        torch.onnx.export(
            model,
            (frames(2, 32, 48, 1),),
            path,
            input_names=["image"],
            output_names=["alpha"],
            dynamic_shapes={"image": {0: "batch", 2: "height", 3: "width"}},
            dynamo=True,
        )
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])

    for source, image in {"webcam": frames(1, 36, 64, 255), "album": frames(3, 40, 30, 1)}.items():
        (alpha,) = session.run(None, {"image": image.numpy()})
        with torch.no_grad():
            np.testing.assert_allclose(alpha, model(image).numpy(), atol=1e-4)
        print(f"OUT {source} {alpha.shape} coverage {alpha.mean():.3f}")


if __name__ == "__main__":
    main()
