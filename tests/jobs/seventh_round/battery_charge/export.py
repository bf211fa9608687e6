"""Trains a state-of-charge estimator on battery logs and exports it to ONNX for the fleet's gateways."""

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime as ort
import torch
import torch.nn.functional as F
from torch import nn

# The cell's open-circuit voltage at evenly spaced states of charge.
CHARGE_POINTS = np.linspace(0, 1, 6)
VOLTAGE_POINTS = np.array([3.0, 3.5, 3.65, 3.8, 3.98, 4.2])


def make_logs(packs, minutes, seed):
    """Voltage, current and temperature for each minute, and the true charge."""
    rng = np.random.default_rng(seed)
    current = rng.uniform(0, 2, (packs, minutes))
    charge = rng.uniform(0.6, 1, (packs, 1)) - current.cumsum(1) / 150
    temperature = rng.uniform(0, 35, (packs, 1)).repeat(minutes, 1)
    voltage = np.interp(charge, CHARGE_POINTS, VOLTAGE_POINTS) - current * (0.09 - 0.001 * temperature)
    logs = np.stack([voltage, current, temperature], -1)
    return torch.tensor(logs, dtype=torch.float32), torch.tensor(charge, dtype=torch.float32)


class ChargeEstimator(nn.Module):
    """Reads the charge off the voltage curve, and learns the correction for load and temperature."""

    def __init__(self, mean, std, width=12, kernel=5):
        super().__init__()
        self.register_buffer("mean", mean)
        self.register_buffer("std", std)
        self.kernel = kernel
        self.conv = nn.Conv1d(3, width, kernel)
        self.out = nn.Conv1d(width, 1, 1)

    def forward(self, logs):
        voltage = logs[..., 0].detach().cpu().numpy()
        at_rest = torch.from_numpy(np.interp(voltage, VOLTAGE_POINTS, CHARGE_POINTS)).to(logs)
        features = ((logs - self.mean) / self.std).transpose(1, 2)
        hidden = F.relu(self.conv(F.pad(features, (self.kernel - 1, 0), mode="replicate")))
        return (at_rest + 0.1 * self.out(hidden).squeeze(1)).clamp(0, 1)


def train():
    torch.manual_seed(0)
    logs, charge = make_logs(64, 30, seed=0)
    model = ChargeEstimator(logs.mean((0, 1)), logs.std((0, 1)))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(60):
        optimizer.zero_grad()
        F.mse_loss(model(logs), charge).backward()
        optimizer.step()
    return model.eval()


def main():
    model = train()
    example, _ = make_logs(1, 30, seed=1)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "charge.onnx")
        torch.onnx.export(
            model,
            (example,),
            path,
            input_names=["logs"],
            output_names=["charge"],
            dynamic_shapes={"logs": {0: torch.export.Dim("packs"), 1: torch.export.Dim("minutes")}},
            dynamo=True,
        )
        session = ort.InferenceSession(path, providers=["CPUExecutionProvider"])

    for packs, minutes in [(1, 30), (8, 45), (3, 12)]:
        logs, charge = make_logs(packs, minutes, seed=minutes)
        (estimate,) = session.run(None, {"logs": logs.numpy()})
        with torch.no_grad():
            matches = np.allclose(estimate, model(logs).numpy(), atol=1e-4)
        error = 100 * np.abs(estimate - charge.numpy()).mean()
        print(f"OUT {packs} packs, {minutes} min: error {error:.1f} points, matches {matches}")


if __name__ == "__main__":
    main()
