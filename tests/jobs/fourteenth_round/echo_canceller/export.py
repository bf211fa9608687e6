"""Train the echo canceller, export it for calls of any length, and check the saved program."""

import argparse
import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
from model import EchoCanceller
from torch.export import Dim


def make_call(samples, delay, loudness=0.1):
    far_end = 0.3 * torch.randn(samples)
    speech = loudness * torch.sin(torch.arange(samples) * (0.05 + 0.1 * torch.rand(())))
    return speech + 0.6 * F.pad(far_end, (delay, 0))[:samples], far_end, speech


def fit(model, steps):
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
    for _ in range(steps):
        microphone, far_end, speech = make_call(1024, int(torch.randint(model.max_delay, ())))
        loss = F.mse_loss(model(microphone, far_end)[0], speech)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return loss.item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=80)
    parser.add_argument("--output", type=Path, help="where to keep the exported program")
    args = parser.parse_args()

    torch.manual_seed(9)
    model = EchoCanceller()
    print(f"OUT fit error {fit(model, args.steps) ** 0.5:.2f}")
    model.eval()

    example = make_call(1024, 20)[:2]
    calls = [make_call(800, 5), make_call(1500, 41), make_call(2001, 0, loudness=1.3)]
    program = torch.export.export(model, example, dynamic_shapes=({0: Dim.DYNAMIC}, {0: Dim.DYNAMIC}))
    with tempfile.TemporaryDirectory() as folder:
        path = args.output or Path(folder) / "echo_canceller.pt2"
        torch.export.save(program, path)
        canceller = torch.export.load(path).module()

    for microphone, far_end, speech in calls:
        with torch.no_grad():
            cleaned, delay = canceller(microphone, far_end)
        error = (cleaned - speech).square().mean().sqrt()
        print(f"OUT samples {len(cleaned)} delay {int(delay)} error {error:.2f} peak {cleaned.abs().max():.2f}")


if __name__ == "__main__":
    main()
