"""Tags frames from a sewer inspection camera with the defects they show."""

import argparse
import tempfile

import torch
from accelerate import Accelerator
from accelerate.utils import TorchDynamoPlugin, set_seed
from model import AsymmetricLoss, DefectNet
from torch.utils.data import DataLoader, TensorDataset

DEFECTS = ["crack", "roots", "deposit"]


def inspection_frames(count):
    labels = (torch.rand(count, len(DEFECTS)) < 0.35).float()
    frames = torch.randn(count, 3, 24, 24) * 0.3
    frames[:, 0, :, 8:14] += labels[:, 0, None, None] * 2
    frames[:, 1, :10] += labels[:, 1, None, None]
    frames[:, 2, 16:] += labels[:, 2, None, None]
    return TensorDataset(frames, labels)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    args = parser.parse_args()

    set_seed(3)
    accelerator = Accelerator(
        cpu=True, gradient_accumulation_steps=2, dynamo_plugin=TorchDynamoPlugin(backend="aot_eager")
    )
    model, criterion = DefectNet(len(DEFECTS)), AsymmetricLoss()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    train_loader = DataLoader(inspection_frames(150), batch_size=16, shuffle=True)
    val_loader = DataLoader(inspection_frames(50), batch_size=16)
    model, optimizer, train_loader, val_loader = accelerator.prepare(model, optimizer, train_loader, val_loader)

    for epoch in range(args.epochs):
        model.train()
        total = 0.0
        for frames, labels in train_loader:
            with accelerator.accumulate(model):
                loss = criterion(model(frames), labels)
                accelerator.backward(loss)
                if accelerator.sync_gradients:
                    accelerator.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
                optimizer.zero_grad()
            total += loss.item()

        model.eval()
        hits = []
        for frames, labels in val_loader:
            with torch.no_grad():
                found = model(frames) > 0
            found, references = accelerator.gather_for_metrics((found, labels))
            hits.append(found == references.bool())
        accuracy = torch.cat(hits).float().mean()
        accelerator.print(f"OUT epoch {epoch} loss {total / len(train_loader):.3f} accuracy {accuracy:.2f}")

    with tempfile.TemporaryDirectory() as folder:
        accelerator.save_model(model, folder)


if __name__ == "__main__":
    main()
