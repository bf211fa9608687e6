"""Export a model that tells a wine's grape from its infrared spectrum to ONNX and check it in onnxruntime."""

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import torch
import torch.nn.functional as F
from torch import nn

GRAPES, BANDS, UNKNOWN = 4, 48, -1


def spectra(count):
    grape = torch.randint(GRAPES, (count,))
    axis = torch.linspace(0, 1, BANDS)
    peak = torch.exp(-(((axis - 0.2 * (grape[:, None] + 1)) / 0.06) ** 2))
    return peak * torch.rand(count, 1) + axis * torch.rand(count, 1) + 0.1 * torch.randn(count, BANDS), grape


class GrapeNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(BANDS, 24), nn.ReLU(), nn.Linear(24, GRAPES))
        self.register_buffer("axis", torch.linspace(-1, 1, BANDS))

    def forward(self, spectrum):
        slope = (spectrum * self.axis).sum(-1, keepdim=True) / self.axis.square().sum()
        return self.net(spectrum - spectrum.mean(-1, keepdim=True) - slope * self.axis)


class LabReport(nn.Module):
    """The grape of each sample, or UNKNOWN where the model is unsure, and its confidence."""

    def __init__(self, model, temperature, floor=0.7):
        super().__init__()
        self.model = model
        self.register_buffer("temperature", temperature)
        self.floor = floor

    def forward(self, spectrum):
        probabilities = F.softmax(self.model(spectrum) / self.temperature, -1)
        grapes, confidences = [], []
        for row in probabilities:
            confidence, grape = row.max(0)
            grapes.append(grape if confidence >= self.floor else torch.tensor(UNKNOWN))
            confidences.append(confidence)
        return torch.stack(grapes), torch.stack(confidences)


@torch.no_grad()
def calibrate(model, spectrum, grape):
    candidates = torch.linspace(0.5, 3, 11)
    logits = model(spectrum)
    return candidates[torch.stack([F.cross_entropy(logits / each, grape) for each in candidates]).argmin()].clone()


def main():
    torch.manual_seed(14)
    model = GrapeNet()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    for _ in range(60):
        spectrum, grape = spectra(32)
        optimizer.zero_grad()
        F.cross_entropy(model(spectrum), grape).backward()
        optimizer.step()
    report = LabReport(model, calibrate(model, *spectra(200))).eval()
    print(f"OUT temperature {report.temperature:.2f}")

    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder) / "grapes.onnx")
        torch.onnx.export(
            report,
            (spectra(6)[0],),
            path,
            input_names=["spectrum"],
            output_names=["grape", "confidence"],
            dynamic_shapes={"spectrum": {0: torch.export.Dim("samples")}},
            dynamo=True,
        )
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])

    for count in (6, 1, 45):
        spectrum, grape = spectra(count)
        found, confidence = session.run(None, {"spectrum": spectrum.numpy()})
        with torch.no_grad():
            same = np.array_equal(found, report(spectrum)[0].numpy())
        right, unsure = (found == grape.numpy()).sum(), (found == UNKNOWN).sum()
        print(f"OUT {count} samples right {right} unsure {unsure} confidence {confidence.mean():.2f} matches {same}")


if __name__ == "__main__":
    main()
