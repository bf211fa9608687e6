"""Classify the rhythm of single-lead ECG strips."""

import argparse

import lightning as L
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics.classification import MulticlassF1Score

RHYTHMS = ["sinus", "bradycardia", "tachycardia", "fibrillation"]
SAMPLE_RATE = 64


def make_strips(count, seed):
    generator = torch.Generator().manual_seed(seed)
    labels = torch.multinomial(torch.tensor([0.5, 0.15, 0.2, 0.15]), count, replacement=True, generator=generator)
    interval = torch.tensor([0.8, 1.4, 0.45, 0.6])[labels, None]
    jitter = torch.tensor([0.02, 0.02, 0.02, 0.2])[labels, None]
    beats = (interval + jitter * torch.randn(count, 10, generator=generator)).cumsum(dim=1)
    time = torch.arange(4 * SAMPLE_RATE) / SAMPLE_RATE
    strips = torch.exp(-(((time - beats[..., None]) / 0.04) ** 2)).sum(dim=1)
    strips += 0.05 * torch.randn(strips.shape, generator=generator)
    return TensorDataset(strips.unsqueeze(1), labels)


class RhythmClassifier(L.LightningModule):
    def __init__(self, width=16, lr=1e-2, gamma=2.0):
        super().__init__()
        self.save_hyperparameters()
        self.features = nn.Sequential(
            nn.Conv1d(1, width, 9, stride=4, padding=4),
            nn.ReLU(),
            nn.Conv1d(width, width, 9, stride=4, padding=4),
            nn.ReLU(),
        )
        self.head = nn.Linear(width, len(RHYTHMS))
        self.val_f1 = MulticlassF1Score(num_classes=len(RHYTHMS), average="macro")

    def forward(self, strips):
        strips = (strips - strips.mean(dim=-1, keepdim=True)) / (strips.std(dim=-1, keepdim=True) + 1e-6)
        return self.head(self.features(strips).mean(dim=-1))

    def focal_loss(self, logits, labels):
        nll = F.cross_entropy(logits, labels, reduction="none")
        return ((1 - torch.exp(-nll)) ** self.hparams.gamma * nll).mean()

    def training_step(self, batch, batch_idx):
        strips, labels = batch
        loss = self.focal_loss(self(strips), labels)
        self.log("train_loss", loss, on_step=False, on_epoch=True)
        return loss

    def validation_step(self, batch, batch_idx):
        strips, labels = batch
        logits = self(strips)
        self.val_f1.update(logits, labels)
        self.log_dict({"val_loss": self.focal_loss(logits, labels), "val_f1": self.val_f1})

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), lr=self.hparams.lr)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.trainer.estimated_stepping_batches)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


class Report(L.Callback):
    def on_train_epoch_end(self, trainer, pl_module):
        metrics = " ".join(f"{name} {value:.3f}" for name, value in sorted(trainer.callback_metrics.items()))
        print(f"OUT epoch {trainer.current_epoch} {metrics}")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=32)
    args = parser.parse_args()

    L.seed_everything(7)
    train = DataLoader(make_strips(512, seed=1), batch_size=args.batch_size, shuffle=True, drop_last=True)
    val = DataLoader(make_strips(128, seed=2), batch_size=args.batch_size)

    model = torch.compile(RhythmClassifier())
    trainer = L.Trainer(
        max_epochs=args.epochs,
        accelerator="cpu",
        gradient_clip_val=1.0,
        callbacks=[Report()],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(model, train, val)


if __name__ == "__main__":
    main()
