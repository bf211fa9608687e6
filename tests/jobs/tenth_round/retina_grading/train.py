"""Grades fundus photographs from 0 to 4 with an ordinal head and mixup."""

import argparse

import lightning as L
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics.classification import MulticlassCohenKappa

GRADES = 5


def photographs(count, seed):
    generator = torch.Generator().manual_seed(seed)
    grades = torch.randint(GRADES, (count,), generator=generator)
    lesions = torch.rand(count, 1, 16, 16, generator=generator) < 0.06 * grades.view(-1, 1, 1, 1)
    return TensorDataset(0.2 * torch.randn(count, 3, 16, 16, generator=generator) + lesions, grades)


class Grader(L.LightningModule):
    def __init__(self, lr, mixup_alpha):
        super().__init__()
        self.save_hyperparameters()
        self.backbone = nn.Sequential(
            nn.Conv2d(3, 8, 3, stride=2, padding=1, bias=False),
            nn.BatchNorm2d(8),
            nn.ReLU(),
            nn.Conv2d(8, 16, 3, stride=2, padding=1),
            nn.ReLU(),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
        )
        self.severity = nn.Linear(16, 1, bias=False)
        self.cuts = nn.Parameter(torch.linspace(1.5, -1.5, GRADES - 1))
        self.kappa = MulticlassCohenKappa(GRADES, weights="quadratic")

    def forward(self, images):
        return self.severity(self.backbone(images)) + self.cuts

    def levels(self, grades):
        return (grades[:, None] > torch.arange(GRADES - 1, device=grades.device)).float()

    def mixup(self, images, levels):
        share = np.random.beta(self.hparams.mixup_alpha, self.hparams.mixup_alpha)
        share = max(share, 1 - share)
        return share * images + (1 - share) * images.flip(0), share * levels + (1 - share) * levels.flip(0)

    def training_step(self, batch, batch_idx):
        images, grades = batch
        images, levels = self.mixup(images, self.levels(grades))
        loss = F.binary_cross_entropy_with_logits(self(images), levels)
        self.log("train_loss", loss, on_step=False, on_epoch=True)
        return loss

    def validation_step(self, batch, batch_idx):
        images, grades = batch
        logits = self(images)
        self.kappa.update((logits > 0).sum(1), grades)
        self.log("val_loss", F.binary_cross_entropy_with_logits(logits, self.levels(grades)))
        self.log("val_kappa", self.kappa)

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), lr=self.hparams.lr)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.trainer.estimated_stepping_batches)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


class Report(L.Callback):
    def on_train_epoch_end(self, trainer, module):
        figures = " ".join(f"{name} {value:.3f}" for name, value in sorted(trainer.callback_metrics.items()))
        print(f"OUT epoch {trainer.current_epoch} {figures}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--lr", type=float, default=0.02)
    parser.add_argument("--mixup-alpha", type=float, default=0.4)
    args = parser.parse_args()

    L.seed_everything(11)
    model = torch.compile(Grader(args.lr, args.mixup_alpha))
    trainer = L.Trainer(
        max_epochs=args.epochs,
        accelerator="cpu",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        callbacks=[Report()],
    )
    train = DataLoader(photographs(150, 0), batch_size=16, shuffle=True, drop_last=True)
    trainer.fit(model, train, DataLoader(photographs(64, 1), batch_size=32))


if __name__ == "__main__":
    main()
