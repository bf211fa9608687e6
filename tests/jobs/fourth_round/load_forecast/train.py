"""Trains a Lightning model that forecasts quantiles of hourly electricity load."""

import argparse
import math

import lightning as L
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics import MeanAbsoluteError

CONTEXT, HORIZON = 48, 12


def make_windows(count):
    hours = torch.arange(CONTEXT + HORIZON) + torch.randint(0, 24, (count, 1))
    level = 2 + 3 * torch.rand(count, 1)
    load = level * (1 + 0.3 * torch.sin(2 * math.pi * hours / 24)) + 0.1 * torch.randn(hours.shape)
    past, future = load[:, :CONTEXT].clone(), load[:, CONTEXT:].clone()
    # Meters drop about one reading in twenty.
    future[torch.rand(future.shape) < 0.05] = float("nan")
    return TensorDataset(past, future)


class Forecaster(L.LightningModule):
    def __init__(self, width=32, lr=3e-3, quantiles=(0.1, 0.5, 0.9)):
        super().__init__()
        self.save_hyperparameters()
        self.net = nn.Sequential(nn.Linear(CONTEXT, width), nn.GELU(), nn.Linear(width, HORIZON * len(quantiles)))
        self.val_mae = MeanAbsoluteError()

    def forward(self, past):
        mean, std = past.mean(1, keepdim=True), past.std(1, keepdim=True) + 1e-5
        out = self.net((past - mean) / std).view(len(past), HORIZON, -1)
        return out * std.unsqueeze(-1) + mean.unsqueeze(-1)

    def pinball(self, forecast, future):
        seen = ~torch.isnan(future)
        error = future[seen].unsqueeze(-1) - forecast[seen]
        q = torch.tensor(self.hparams.quantiles, device=self.device)
        return torch.maximum(q * error, (q - 1) * error).mean()

    def training_step(self, batch, batch_idx):
        past, future = batch
        loss = self.pinball(self(past), future)
        self.log("train_loss", loss, on_step=False, on_epoch=True)
        return loss

    def validation_step(self, batch, batch_idx):
        past, future = batch
        forecast = self(past)
        seen = ~torch.isnan(future)
        inside = (future >= forecast[..., 0]) & (future <= forecast[..., -1])
        self.val_mae(forecast[..., 1][seen], future[seen])
        self.log("val_mae", self.val_mae)
        self.log_dict({"val_loss": self.pinball(forecast, future), "val_coverage": inside[seen].float().mean()})

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), lr=self.hparams.lr)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, step_size=1, gamma=0.8)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=32)
    args = parser.parse_args()

    L.seed_everything(7)
    train = DataLoader(make_windows(256), batch_size=args.batch_size, shuffle=True)
    val = DataLoader(make_windows(64), batch_size=args.batch_size)
    model = torch.compile(Forecaster())
    trainer = L.Trainer(
        max_epochs=args.epochs,
        accelerator="cpu",
        gradient_clip_val=1.0,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(model, train, val)
    for name, value in sorted(trainer.callback_metrics.items()):
        print(f"OUT {name} {value:.3f}")


if __name__ == "__main__":
    main()
