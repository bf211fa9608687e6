"""Estimate galaxy redshifts from survey magnitudes with a mixture density network in Lightning."""

import argparse

import lightning as L
import torch
from torch import nn
from torch.distributions import Categorical, MixtureSameFamily, Normal
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics import MeanAbsoluteError

BANDS = 6
NOT_DETECTED = 99.0


def make_catalogue(size, seed):
    rng = torch.Generator().manual_seed(seed)
    redshift = 2 * torch.rand(size, generator=rng)
    wavelength = torch.linspace(0.35, 1.0, BANDS)
    step = torch.sigmoid((0.4 * (1 + redshift[:, None]) - wavelength) * 15)
    magnitudes = 21 + redshift[:, None] + 1.5 * step + 0.4 * torch.randn(size, 1, generator=rng)
    magnitudes += 0.05 * torch.randn(size, BANDS, generator=rng)
    magnitudes[magnitudes > 24.8] = NOT_DETECTED
    return TensorDataset(magnitudes, redshift)


class Catalogue(L.LightningDataModule):
    def __init__(self, batch_size):
        super().__init__()
        self.batch_size = batch_size

    def setup(self, stage):
        self.train_set = make_catalogue(600, seed=1)
        self.val_set = make_catalogue(150, seed=2)

    def train_dataloader(self):
        rng = torch.Generator().manual_seed(0)
        return DataLoader(self.train_set, self.batch_size, shuffle=True, generator=rng)

    def val_dataloader(self):
        return DataLoader(self.val_set, self.batch_size)


class PhotoZ(L.LightningModule):
    def __init__(self, width=48, components=3, lr=3e-3):
        super().__init__()
        self.save_hyperparameters()
        self.net = nn.Sequential(
            nn.Linear(2 * BANDS, width),
            nn.SiLU(),
            nn.Linear(width, width),
            nn.SiLU(),
            nn.Linear(width, 3 * components),
        )
        self.val_mae = MeanAbsoluteError()

    def forward(self, magnitudes):
        missing = magnitudes == NOT_DETECTED
        scaled = (magnitudes.masked_fill(missing, 24.8) - 23) / 1.2
        logits, loc, scale = self.net(torch.cat([scaled, missing.float()], dim=1)).chunk(3, dim=1)
        return MixtureSameFamily(Categorical(logits=logits), Normal(loc, nn.functional.softplus(scale) + 0.02))

    def training_step(self, batch, batch_idx):
        magnitudes, redshift = batch
        loss = -self(magnitudes).log_prob(redshift).mean()
        self.log("train_nll", loss, on_step=False, on_epoch=True)
        return loss

    def validation_step(self, batch, batch_idx):
        magnitudes, redshift = batch
        posterior = self(magnitudes)
        error = (posterior.mean - redshift) / (1 + redshift)
        self.val_mae(posterior.mean, redshift)
        self.log("val_mae", self.val_mae)
        self.log("val_nll", -posterior.log_prob(redshift).mean())
        self.log("val_outliers", (error.abs() > 0.15).float().mean())

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), lr=self.hparams.lr)
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimizer, self.hparams.lr, total_steps=self.trainer.estimated_stepping_batches
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


class Report(L.Callback):
    def on_train_epoch_end(self, trainer, module):
        scores = " ".join(f"{name} {value:.3f}" for name, value in sorted(trainer.callback_metrics.items()))
        print(f"OUT epoch {trainer.current_epoch} {scores}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--backend", default="inductor")
    args = parser.parse_args()

    L.seed_everything(0)
    model = torch.compile(PhotoZ(), backend=args.backend)
    trainer = L.Trainer(
        max_epochs=args.epochs,
        accelerator="cpu",
        gradient_clip_val=1.0,
        callbacks=[Report()],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(model, datamodule=Catalogue(args.batch_size))


if __name__ == "__main__":
    main()
