"""Predict quantiles of a wind turbine's power from the last hours of its sensor readings."""

import argparse

import lightning as L
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics import MeanAbsoluteError


def make_readings(count, hours=12):
    wind = (8 + 3 * torch.randn(count, 1) + 0.4 * torch.randn(count, hours).cumsum(1)).clamp(min=0)
    yaw = 0.2 * torch.randn(count, hours)
    density = 1.2 + 0.03 * torch.randn(count, 1).expand(-1, hours)
    power = torch.sigmoid(wind[:, -1] * yaw[:, -1].cos() - 8) + 0.03 * torch.randn(count)
    return TensorDataset(torch.stack([wind / 10, yaw, density], dim=1), power.clamp(0, 1))


class PowerCurve(L.LightningModule):
    def __init__(self, width=24, quantiles=(0.1, 0.5, 0.9), lr=1e-2, ramp_epochs=3):
        super().__init__()
        self.save_hyperparameters()
        self.net = nn.Sequential(
            nn.Conv1d(3, width, 3),
            nn.GELU(),
            nn.Conv1d(width, width, 3, dilation=2),
            nn.GELU(),
            nn.Flatten(),
            nn.Linear(width * 6, len(quantiles)),
        )
        self.register_buffer("levels", torch.tensor(quantiles))
        self.val_mae = MeanAbsoluteError()

    def forward(self, readings):
        return self.net(readings)

    def pinball(self, predicted, power):
        error = power[:, None] - predicted
        return torch.maximum(self.levels * error, (self.levels - 1) * error).mean()

    def training_step(self, batch, batch_idx):
        readings, power = batch
        predicted = self(readings)
        crossing = (predicted[:, :-1] - predicted[:, 1:]).relu().mean()
        weight = min(1.0, self.current_epoch / self.hparams.ramp_epochs)
        loss = self.pinball(predicted, power) + weight * crossing
        self.log("train_loss", loss, on_step=False, on_epoch=True)
        return loss

    def validation_step(self, batch, batch_idx):
        readings, power = batch
        predicted = self(readings)
        covered = (power >= predicted[:, 0]) & (power <= predicted[:, -1])
        self.val_mae(predicted[:, 1].contiguous(), power)
        self.log_dict({"val_loss": self.pinball(predicted, power), "coverage": covered.float().mean()})
        self.log("val_mae", self.val_mae)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=self.hparams.lr)


class Report(L.Callback):
    def on_train_epoch_end(self, trainer, module):
        figures = " ".join(f"{name} {value:.3f}" for name, value in sorted(trainer.callback_metrics.items()))
        print(f"OUT epoch {trainer.current_epoch} {figures}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--backend", default="aot_eager")
    args = parser.parse_args()

    L.seed_everything(3)
    train = DataLoader(make_readings(256), batch_size=args.batch_size, shuffle=True)
    val = DataLoader(make_readings(64), batch_size=args.batch_size)
    model = torch.compile(PowerCurve(), backend=args.backend)
    trainer = L.Trainer(
        max_epochs=args.epochs,
        accelerator="cpu",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        callbacks=[Report()],
    )
    trainer.fit(model, train, val)


if __name__ == "__main__":
    main()
