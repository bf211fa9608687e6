"""Fills the gaps in hourly readings from air quality stations."""

import argparse
import tempfile

import lightning as L
import torch
from model import GapFiller
from torch.utils.data import DataLoader, TensorDataset


def stations(count, seed, hours=3, channels=4):
    generator = torch.Generator().manual_seed(seed)
    phase = torch.rand(count, 1, 1, generator=generator) * 6.28
    readings = torch.sin(phase + 0.4 * torch.arange(hours)[:, None] + 0.5 * torch.arange(channels))
    readings += 0.05 * torch.randn(readings.shape, generator=generator)
    readings[torch.rand(readings.shape, generator=generator) < 0.15] = float("nan")
    return TensorDataset(readings, torch.rand(readings.shape, generator=generator))


class Report(L.Callback):
    def on_train_epoch_end(self, trainer, module):
        metrics = trainer.callback_metrics
        print(f"OUT epoch {trainer.current_epoch} loss {metrics['train_loss']:.3f} mae {metrics['val_mae']:.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=16)
    args = parser.parse_args()

    L.seed_everything(3)
    model = torch.compile(GapFiller())
    with tempfile.TemporaryDirectory() as folder:
        trainer = L.Trainer(
            default_root_dir=folder,
            accelerator="cpu",
            max_epochs=args.epochs,
            gradient_clip_val=1.0,
            callbacks=[Report()],
            logger=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            num_sanity_val_steps=0,
        )
        trainer.fit(
            model,
            DataLoader(stations(96, seed=0), batch_size=args.batch_size, shuffle=True),
            DataLoader(stations(32, seed=1), batch_size=args.batch_size),
        )


if __name__ == "__main__":
    main()
