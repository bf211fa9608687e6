"""Counts the people on a station platform by regressing a density map."""

import argparse

import lightning as L
import torch
import torch.nn.functional as F
from data import PlatformData
from torch import nn
from torchmetrics import MeanAbsoluteError, MeanSquaredError


class CrowdCounter(L.LightningModule):
    def __init__(self, width=8, lr=0.01, count_weight=0.002, warmup_epochs=2):
        super().__init__()
        self.save_hyperparameters()
        self.net = nn.Sequential(
            nn.Conv2d(1, width, 3, padding=1),
            nn.SiLU(),
            nn.AvgPool2d(4),
            nn.Conv2d(width, width, 3, padding=2, dilation=2),
            nn.SiLU(),
            nn.Conv2d(width, 1, 1),
        )
        self.val_mae = MeanAbsoluteError()
        self.val_rmse = MeanSquaredError(squared=False)

    def forward(self, frames):
        return self.net(frames)

    def training_step(self, batch, batch_idx):
        frames, heads = batch
        density, target = self(frames), F.avg_pool2d(heads, 4, divisor_override=1)
        map_loss = F.mse_loss(density, target)
        count_loss = F.smooth_l1_loss(density.sum((1, 2, 3)), target.sum((1, 2, 3)))
        ramp = min(1.0, self.current_epoch / self.hparams.warmup_epochs)
        loss = map_loss + ramp * self.hparams.count_weight * count_loss
        self.log_dict({"map_loss": map_loss, "count_loss": count_loss}, on_step=False, on_epoch=True)
        return loss

    def validation_step(self, batch, batch_idx):
        frames, heads = batch
        predicted, actual = self(frames).sum((1, 2, 3)), heads.sum((1, 2, 3))
        self.val_mae.update(predicted, actual)
        self.val_rmse.update(predicted, actual)
        self.log("val_mae", self.val_mae, prog_bar=True)
        self.log("val_rmse", self.val_rmse)

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), lr=self.hparams.lr)
        return [optimizer], [torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.trainer.max_epochs)]


class Report(L.Callback):
    def on_train_epoch_end(self, trainer, module):
        metrics = " ".join(f"{name} {value:.2f}" for name, value in sorted(trainer.callback_metrics.items()))
        print(f"OUT epoch {trainer.current_epoch} {metrics}")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=10)
    args = parser.parse_args()

    L.seed_everything(0)
    model = CrowdCounter()
    model = torch.compile(model)
    trainer = L.Trainer(
        max_epochs=args.epochs,
        accelerator="cpu",
        gradient_clip_val=1.0,
        callbacks=[Report()],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(model, datamodule=PlatformData())


if __name__ == "__main__":
    main()
