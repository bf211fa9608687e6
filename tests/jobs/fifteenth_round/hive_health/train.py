"""Grades a bee colony's strength and spots swarming from a day of hive sensor readings."""

import argparse
import tempfile

import lightning as L
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split
from torchmetrics.classification import MulticlassAccuracy

GRADES, SENSORS, HOURS = 4, 5, 24


class HiveDays(L.LightningDataModule):
    def __init__(self, days=200, batch_size=32):
        super().__init__()
        self.days, self.batch_size = days, batch_size

    def setup(self, stage):
        rng = torch.Generator().manual_seed(1)
        grade = torch.randint(GRADES, (self.days,), generator=rng)
        swarmed = (torch.rand(self.days, generator=rng) < 0.3).long()
        readings = torch.randn(self.days, SENSORS, HOURS, generator=rng) * 0.5
        readings[:, 0] += grade[:, None] * 0.6
        readings[:, 1, 12:] -= swarmed[:, None] * 1.5
        # Keepers note swarms only on the days they visit.
        swarmed[torch.rand(self.days, generator=rng) < 0.6] = -1
        self.train_set, self.val_set = random_split(TensorDataset(readings, grade, swarmed), [0.8, 0.2], rng)

    def train_dataloader(self):
        return DataLoader(self.train_set, self.batch_size, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self.val_set, self.batch_size)


class HiveModel(L.LightningModule):
    def __init__(self, width=16, lr=1e-2, swarm_weight=0.5):
        super().__init__()
        self.save_hyperparameters()
        self.encoder = nn.Sequential(
            nn.Conv1d(SENSORS, width, 5, padding=2),
            nn.BatchNorm1d(width),
            nn.GELU(),
            nn.Conv1d(width, width, 3, stride=2, padding=1),
            nn.GELU(),
            nn.AdaptiveAvgPool1d(4),
            nn.Flatten(),
        )
        self.grade_head = nn.Linear(width * 4, GRADES)
        self.swarm_head = nn.Linear(width * 4, 1)
        self.val_accuracy = MulticlassAccuracy(GRADES, average="micro")

    def forward(self, readings):
        features = self.encoder(readings)
        return self.grade_head(features), self.swarm_head(features).squeeze(-1)

    def shared_step(self, batch):
        readings, grade, swarmed = batch
        grade_logits, swarm_logits = self(readings)
        loss = F.cross_entropy(grade_logits, grade)
        visited = swarmed >= 0
        if visited.any():
            swarm_loss = F.binary_cross_entropy_with_logits(swarm_logits[visited], swarmed[visited].float())
            loss = loss + self.hparams.swarm_weight * swarm_loss
        return loss, grade_logits

    def training_step(self, batch, batch_idx):
        loss, _ = self.shared_step(batch)
        self.log("train_loss", loss, on_step=False, on_epoch=True)
        return loss

    def validation_step(self, batch, batch_idx):
        loss, grade_logits = self.shared_step(batch)
        self.val_accuracy(grade_logits, batch[1])
        self.log_dict({"val_loss": loss, "val_accuracy": self.val_accuracy})

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), lr=self.hparams.lr)
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimizer, self.hparams.lr, total_steps=self.trainer.estimated_stepping_batches
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


class Report(L.Callback):
    def on_train_epoch_end(self, trainer, module):
        values = " ".join(f"{name} {value:.3f}" for name, value in sorted(trainer.callback_metrics.items()))
        print(f"OUT epoch {trainer.current_epoch} {values}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    args = parser.parse_args()

    L.seed_everything(0)
    model = torch.compile(HiveModel(), backend="aot_eager")
    with tempfile.TemporaryDirectory() as folder:
        trainer = L.Trainer(
            max_epochs=args.epochs,
            accelerator="cpu",
            default_root_dir=folder,
            callbacks=[Report()],
            logger=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        trainer.fit(model, datamodule=HiveDays())


if __name__ == "__main__":
    main()
