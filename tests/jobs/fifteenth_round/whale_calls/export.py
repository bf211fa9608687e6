"""Trains a detector of whale calls in hydrophone spectrograms and exports it to ONNX for the moorings."""

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import torch
import torch.nn.functional as F
from torch import nn

BANDS = 16
SPECIES = ["none", "fin", "humpback"]


class PCEN(nn.Module):
    """Per-channel energy normalisation."""

    def __init__(self, smoothing=0.1, gain=0.8, bias=2.0, power=0.5):
        super().__init__()
        self.smoothing, self.gain, self.bias, self.power = smoothing, gain, bias, power

    def forward(self, energy):
        frames = energy.unbind(-1)
        smoothed = [frames[0]]
        for frame in frames[1:]:
            smoothed.append((1 - self.smoothing) * smoothed[-1] + self.smoothing * frame)
        floor = (1e-6 + torch.stack(smoothed, -1)) ** self.gain
        return (energy / floor + self.bias) ** self.power - self.bias**self.power


class Detector(nn.Module):
    def __init__(self, width=16):
        super().__init__()
        self.pcen = PCEN()
        self.convs = nn.Sequential(
            nn.Conv1d(BANDS, width, 5, padding=2), nn.ReLU(), nn.Conv1d(width, width, 3, padding=1), nn.ReLU()
        )
        self.attention = nn.Conv1d(width, 1, 1)
        self.head = nn.Linear(width, len(SPECIES))

    def forward(self, spectrogram):
        features = self.convs(self.pcen(spectrogram))
        return self.head((features * self.attention(features).softmax(-1)).sum(-1))


def recordings(species, frames):
    energy = torch.rand(len(species), BANDS, frames) + 0.5
    for row, kind in zip(energy, species.tolist(), strict=True):
        if kind:
            start = torch.randint(2, frames - 6, ()).item()
            row[6 * kind - 5 : 6 * kind - 1, start : start + 5] += 5
    return energy


def main():
    torch.manual_seed(9)
    model = Detector()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    for _ in range(120):
        species = torch.randint(len(SPECIES), (16,))
        loss = F.cross_entropy(model(recordings(species, 24)), species)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"OUT fit loss {loss:.2f}")

    model.eval()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "detector.onnx")
        torch.onnx.export(
            model,
            (recordings(torch.tensor([0, 1]), 24),),
            path,
            input_names=["spectrogram"],
            output_names=["logits"],
            dynamic_shapes={"spectrogram": {0: "clips", 2: "frames"}},
            dynamo=True,
        )
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])

    for species, frames in [([1, 2], 24), ([0, 2, 1], 40), ([2], 90)]:
        clips = recordings(torch.tensor(species), frames)
        (logits,) = session.run(None, {"spectrogram": clips.numpy()})
        np.testing.assert_allclose(logits, model(clips).detach().numpy(), atol=1e-3)
        heard = " ".join(f"{SPECIES[row.argmax()]} {row.max():.1f}" for row in logits)
        print(f"OUT {frames} frames {heard}")


if __name__ == "__main__":
    main()
