"""Mark the ring boundaries along a wood core's density profile, and count the tree's age from them."""

import argparse
import tempfile

import lightning as L
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics.classification import BinaryF1Score

LENGTH = 128


def make_cores(count, seed):
    generator = torch.Generator().manual_seed(seed)
    growth = 0.06 + 0.08 * torch.rand(count, 1, generator=generator)
    years = (growth * (0.5 + torch.rand(count, LENGTH, generator=generator))).cumsum(1)
    density = years.frac() ** 2 + 0.05 * torch.randn(count, LENGTH, generator=generator)
    boundaries = F.pad(years.floor().diff(dim=1), (1, 0))
    return TensorDataset(density.unsqueeze(1), boundaries)


class RingMarker(L.LightningModule):
    def __init__(self, width=16, lr=1e-2, age_weight=0.01):
        super().__init__()
        self.save_hyperparameters()
        self.stem = nn.Conv1d(1, width, 5, padding=2)
        self.blocks = nn.ModuleList(nn.Conv1d(width, width, 3, padding=d, dilation=d) for d in (1, 2, 4))
        self.head = nn.Conv1d(width, 1, 1)
        self.val_f1 = BinaryF1Score()

    def forward(self, density):
        x = self.stem(density - density.mean(-1, keepdim=True))
        for block in self.blocks:
            x = x + F.gelu(block(x))
        return self.head(x).squeeze(1)

    def training_step(self, batch, batch_idx):
        density, boundaries = batch
        logits = self(density)
        loss = F.binary_cross_entropy_with_logits(logits, boundaries, pos_weight=logits.new_tensor(2.0))
        age_error = F.l1_loss(logits.sigmoid().sum(1), boundaries.sum(1))
        loss = loss + self.hparams.age_weight * age_error
        self.log("train_loss", loss, on_step=False, on_epoch=True)
        return loss

    def validation_step(self, batch, batch_idx):
        density, boundaries = batch
        marks = (self(density) > 0).float()
        self.val_f1.update(marks, boundaries.long())
        self.log("val_f1", self.val_f1)
        self.log("val_age_error", F.l1_loss(marks.sum(1), boundaries.sum(1)))

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=self.hparams.lr)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    args = parser.parse_args()

    L.seed_everything(3)
    train = DataLoader(make_cores(192, 0), batch_size=16, shuffle=True)
    val = DataLoader(make_cores(32, 1), batch_size=16)
    model = RingMarker()
    model = torch.compile(model, backend="aot_eager")
    with tempfile.TemporaryDirectory() as folder:
        trainer = L.Trainer(
            max_epochs=args.epochs,
            accelerator="cpu",
            default_root_dir=folder,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            num_sanity_val_steps=0,
        )
        trainer.fit(model, train, val)
    for name, value in sorted(trainer.callback_metrics.items()):
        print(f"OUT {name} {float(value):.3f}")


if __name__ == "__main__":
    main()
