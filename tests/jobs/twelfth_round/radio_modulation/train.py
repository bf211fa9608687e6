"""Names the modulation of short radio bursts."""

import argparse
import tempfile

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import set_seed
from net import ModulationNet
from torch.utils.data import DataLoader, TensorDataset

CONSTELLATIONS = {
    "ook": np.array([0, 1.4]),
    "bpsk": np.array([-1, 1]),
    "qpsk": np.exp(0.5j * np.pi * np.arange(4)),
    "8psk": np.exp(0.25j * np.pi * np.arange(8)),
}


def bursts(count, seed, symbols=48):
    rng = np.random.default_rng(seed)
    points = list(CONSTELLATIONS.values())
    labels = rng.integers(len(points), size=count)
    clean = np.stack([rng.choice(points[label], symbols) for label in labels])
    channel = rng.uniform(0.5, 2.0, (count, 1)) * np.exp(2j * np.pi * rng.random((count, 1)))
    signal = clean * channel
    iq = np.stack([signal.real, signal.imag], axis=1) + rng.normal(0, 0.08, (count, 2, symbols))
    return TensorDataset(torch.tensor(iq.clip(-2, 2), dtype=torch.float32), torch.tensor(labels))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--lr", type=float, default=0.1)
    args = parser.parse_args()

    set_seed(11)
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2, dynamo_backend="aot_eager")
    net = ModulationNet(len(CONSTELLATIONS))
    optimizer = torch.optim.SGD(net.parameters(), lr=args.lr)
    model, optimizer, train, test = accelerator.prepare(
        net,
        optimizer,
        DataLoader(bursts(256, seed=0), batch_size=16, shuffle=True),
        DataLoader(bursts(56, seed=1), batch_size=16),
    )

    for epoch in range(args.epochs):
        model.train()
        total = 0.0
        for iq, labels in train:
            with accelerator.accumulate(model):
                loss = torch.nn.functional.cross_entropy(model(iq), labels, label_smoothing=0.05)
                accelerator.backward(loss)
                if accelerator.sync_gradients:
                    accelerator.clip_grad_norm_(model.parameters(), 2.0)
                optimizer.step()
                optimizer.zero_grad()
            total += loss.item()

        model.eval()
        hits = []
        for iq, labels in test:
            with torch.no_grad():
                hits.append(accelerator.gather_for_metrics(model(iq).argmax(dim=1) == labels))
        accuracy = torch.cat(hits).float().mean()
        accelerator.print(f"OUT epoch {epoch} loss {total / len(train):.3f} accuracy {accuracy:.3f}")

    accelerator.print(f"OUT clipped bursts {net.front.clipped_bursts}")
    with tempfile.TemporaryDirectory() as folder:
        accelerator.save_state(folder)


if __name__ == "__main__":
    main()
