"""Exports the carton placement policy to ONNX and packs pallets with it in ONNX Runtime."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from policy import FOOTPRINT, PlacementPolicy

ROWS, COLUMNS = 6, 8


def pack(session, pallets, cartons_each, rng):
    heights = np.zeros((pallets, 1, ROWS, COLUMNS), dtype=np.float32)
    placed, confidences = np.zeros(pallets, dtype=int), []
    for _ in range(cartons_each):
        cartons = np.stack([rng.integers(1, 4, pallets), rng.uniform(0.2, 1, pallets)], axis=1).astype(np.float32)
        cells, confidence = session.run(None, {"heights": heights, "cartons": cartons})
        confidences.append(confidence)
        for pallet in np.flatnonzero(cells >= 0):
            row, column = divmod(cells[pallet], COLUMNS - FOOTPRINT + 1)
            under = heights[pallet, 0, row : row + FOOTPRINT, column : column + FOOTPRINT]
            under[:] = under.max() + cartons[pallet, 0]
            placed[pallet] += 1
    return placed.tolist(), heights.mean(), np.mean(confidences)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cartons", type=int, default=14)
    args = parser.parse_args()

    torch.manual_seed(9)
    policy = PlacementPolicy().eval()
    batch = torch.export.Dim("pallets", max=64)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "policy.onnx")
        torch.onnx.export(
            policy,
            (torch.zeros(2, 1, ROWS, COLUMNS), torch.ones(2, 2)),
            path,
            dynamo=True,
            input_names=["heights", "cartons"],
            output_names=["cell", "confidence"],
            dynamic_shapes={"heights": {0: batch}, "cartons": {0: batch}},
        )
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        rng = np.random.default_rng(0)
        for pallets in (2, 1, 5):
            placed, height, confidence = pack(session, pallets, args.cartons, rng)
            print(f"OUT placed {placed} mean height {height:.2f} confidence {confidence:.3f}")


if __name__ == "__main__":
    main()
