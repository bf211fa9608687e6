"""Trains a 1D CNN that tells activities apart from windows of accelerometer readings."""

import argparse
import logging

import lightning as L
import torch
import torch.nn.functional as F
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split
from torchmetrics.classification import MulticlassAccuracy, MulticlassF1Score

log = logging.getLogger("sensors")


class Windows(L.LightningDataModule):
    def __init__(self, classes, batch_size):
        super().__init__()
        self.classes, self.batch_size = classes, batch_size

    def setup(self, stage):
        rng = torch.Generator().manual_seed(3)
        labels = torch.randint(self.classes, (150,), generator=rng)
        phase = torch.rand(150, 3, 1, generator=rng) * 6.28
        waves = torch.sin(torch.linspace(0, 12, 48) * (labels + 1).view(-1, 1, 1) + phase)
        data = TensorDataset(waves + 0.4 * torch.randn(waves.shape, generator=rng), labels)
        self.train_set, self.val_set = random_split(data, [108, 42], generator=rng)

    def train_dataloader(self):
        rng = torch.Generator().manual_seed(4)
        return DataLoader(self.train_set, self.batch_size, shuffle=True, generator=rng)

    def val_dataloader(self):
        return DataLoader(self.val_set, self.batch_size)


class ActivityClassifier(L.LightningModule):
    def __init__(self, classes, width, lr):
        super().__init__()
        self.save_hyperparameters()
        self.net = nn.Sequential(
            nn.Conv1d(3, width, 5, padding=2),
            nn.GroupNorm(2, width),
            nn.GELU(),
            nn.Conv1d(width, width, 5, stride=2),
            nn.GELU(),
            nn.AdaptiveAvgPool1d(1),
            nn.Flatten(),
            nn.Linear(width, classes),
        )
        self.train_acc = MulticlassAccuracy(classes)
        self.val_f1 = MulticlassF1Score(classes)

    def forward(self, x):
        return self.net(x)

    def training_step(self, batch, batch_idx):
        x, y = batch
        logits = self(x)
        loss = F.cross_entropy(logits, y, label_smoothing=0.05)
        self.train_acc(logits, y)
        self.log("train_loss", loss, on_step=False, on_epoch=True)
        self.log("train_acc", self.train_acc, on_step=False, on_epoch=True)
        return loss

    def validation_step(self, batch, batch_idx):
        x, y = batch
        logits = self(x)
        self.val_f1.update(logits, y)
        self.log_dict({"val_loss": F.cross_entropy(logits, y), "val_f1": self.val_f1})

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), lr=self.hparams.lr)
        steps = self.trainer.estimated_stepping_batches
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, self.hparams.lr, total_steps=steps)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--lr", type=float, default=0.02)
    parser.add_argument("--backend", default="eager")
    parser.add_argument("--out", default="runs")
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO)
    L.seed_everything(11)

    model = ActivityClassifier(classes=4, width=16, lr=args.lr)
    model = torch.compile(model, backend=args.backend)
    best = ModelCheckpoint(monitor="val_loss", filename="best")
    trainer = L.Trainer(
        max_epochs=args.epochs,
        accelerator="cpu",
        logger=CSVLogger(args.out),
        callbacks=[best],
        gradient_clip_val=1.0,
        log_every_n_steps=2,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(model, datamodule=Windows(4, args.batch_size))
    log.info("best checkpoint: %s", best.best_model_path)
    for name, value in sorted(trainer.callback_metrics.items()):
        print(f"OUT {name} {value:.3f}")


if __name__ == "__main__":
    main()
