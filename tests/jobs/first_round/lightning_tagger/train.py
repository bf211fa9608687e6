"""Train a convolutional slot tagger."""

import argparse

import lightning as L
import torch
import torch.nn.functional as F
from data import IGNORE, TAGS, VOCAB, SlotData
from lightning.pytorch.loggers import CSVLogger
from torch import nn


class Tagger(L.LightningModule):
    def __init__(self, width=24, lr=1e-2):
        super().__init__()
        self.save_hyperparameters()
        self.embed = nn.Embedding(VOCAB, width, padding_idx=0)
        self.conv = nn.Conv1d(width, width, 3, padding=1)
        self.head = nn.Linear(width, TAGS)

    def forward(self, words):
        x = self.embed(words)
        x = x + F.gelu(self.conv(x.transpose(1, 2))).transpose(1, 2)
        return self.head(x)

    def training_step(self, batch, batch_idx):
        words, tags = batch
        loss = F.cross_entropy(self(words).flatten(0, 1), tags.flatten(), ignore_index=IGNORE)
        self.log("train_loss", loss, on_step=False, on_epoch=True, batch_size=len(words))
        return loss

    def validation_step(self, batch, batch_idx):
        words, tags = batch
        real = tags != IGNORE
        hits = (self(words).argmax(-1) == tags) & real
        self.log("val_acc", hits.sum() / real.sum(), batch_size=len(words))

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=self.hparams.lr)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--backend", default="aot_eager")
    args = parser.parse_args()

    L.seed_everything(11)
    model = torch.compile(Tagger(), backend=args.backend)
    trainer = L.Trainer(
        max_epochs=args.epochs,
        accelerator="cpu",
        logger=CSVLogger("logs"),
        enable_progress_bar=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
        log_every_n_steps=2,
    )
    trainer.fit(model, datamodule=SlotData(args.batch_size))
    for name in ("train_loss", "val_acc"):
        print(f"OUT {name} {trainer.callback_metrics[name]:.3f}")


if __name__ == "__main__":
    main()
