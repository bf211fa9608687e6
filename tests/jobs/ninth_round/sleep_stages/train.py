"""Score sleep stages from wrist sensor windows with Lightning."""

import argparse

import lightning as L
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics.classification import MulticlassCohenKappa, MulticlassF1Score

STAGES = ["wake", "light", "deep", "rem"]


def recordings(count, seed):
    rng = torch.Generator().manual_seed(seed)
    stages = torch.multinomial(torch.tensor([0.2, 0.45, 0.15, 0.2]), count, replacement=True, generator=rng)
    clock = torch.linspace(0, 6.28, 64)
    signal = torch.sin(clock * (2 + 3 * stages[:, None, None])) + 0.5 * torch.randn(count, 3, 64, generator=rng)
    return TensorDataset(signal, stages)


class SleepScorer(L.LightningModule):
    def __init__(self, width=16, lr=1e-2):
        super().__init__()
        self.save_hyperparameters()
        self.encoder = nn.Sequential(
            nn.Conv1d(3, width, 7, stride=2),
            nn.GELU(),
            nn.Conv1d(width, width, 5, stride=2),
            nn.GELU(),
            nn.AdaptiveAvgPool1d(1),
            nn.Flatten(),
        )
        self.head = nn.Linear(width, len(STAGES))
        self.register_buffer("stage_weights", torch.tensor([1.0, 0.5, 1.4, 1.0]))
        self.kappa = MulticlassCohenKappa(len(STAGES))
        self.f1 = MulticlassF1Score(len(STAGES))

    def forward(self, signal):
        signal = (signal - signal.mean(-1, keepdim=True)) / (signal.std(-1, keepdim=True) + 1e-5)
        return self.head(self.encoder(signal))

    def training_step(self, batch, batch_idx):
        signal, stages = batch
        loss = F.cross_entropy(self(signal), stages, weight=self.stage_weights)
        self.log("train_loss", loss, on_step=False, on_epoch=True)
        return loss

    def validation_step(self, batch, batch_idx):
        signal, stages = batch
        logits = self(signal)
        self.kappa.update(logits, stages)
        self.f1.update(logits, stages)
        self.log_dict({"val_loss": F.cross_entropy(logits, stages), "kappa": self.kappa, "f1": self.f1})

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), lr=self.hparams.lr)
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimizer, self.hparams.lr, total_steps=self.trainer.estimated_stepping_batches
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


class Summary(L.Callback):
    def on_train_epoch_end(self, trainer, pl_module):
        scores = " ".join(f"{name} {value:.3f}" for name, value in sorted(trainer.callback_metrics.items()))
        print(f"OUT epoch {trainer.current_epoch} {scores}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--backend", default="inductor")
    args = parser.parse_args()

    L.seed_everything(3)
    model = SleepScorer()
    model = torch.compile(model, backend=args.backend)
    trainer = L.Trainer(
        max_epochs=args.epochs,
        accelerator="cpu",
        callbacks=[Summary()],
        gradient_clip_val=1.0,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(model, DataLoader(recordings(210, 0), 32, shuffle=True), DataLoader(recordings(75, 1), 32))


if __name__ == "__main__":
    main()
