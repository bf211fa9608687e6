"""Trains a small U-Net with Lightning to outline crop fields in four-band satellite tiles."""

import argparse

import lightning as L
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics.classification import MulticlassJaccardIndex

CLASSES = ["bare", "wheat", "maize", "rapeseed"]
CLOUD = 255


def make_tiles(count, seed, size=16):
    rng = torch.Generator().manual_seed(seed)
    masks = torch.zeros(count, size, size, dtype=torch.long)
    for mask in masks:
        for _ in range(3):
            top, left = torch.randint(0, size - 6, (2,), generator=rng).tolist()
            mask[top : top + 6, left : left + 6] = torch.randint(1, len(CLASSES), (), generator=rng)
    tiles = F.one_hot(masks, len(CLASSES)).permute(0, 3, 1, 2) + 0.3 * torch.randn(count, 4, size, size, generator=rng)
    masks[torch.rand(masks.shape, generator=rng) < 0.05] = CLOUD
    return TensorDataset(tiles.contiguous(), masks)


def dice_loss(logits, masks):
    clear = masks != CLOUD
    probs = logits.softmax(1).permute(0, 2, 3, 1)[clear]
    target = F.one_hot(masks[clear], len(CLASSES)).float()
    overlap = (probs * target).sum(0)
    return 1 - ((2 * overlap + 1) / (probs.sum(0) + target.sum(0) + 1)).mean()


class UNet(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(4, width, 3, padding=1), nn.ReLU())
        self.down = nn.Sequential(nn.Conv2d(width, 2 * width, 3, stride=2, padding=1), nn.ReLU())
        self.up = nn.ConvTranspose2d(2 * width, width, 2, stride=2)
        self.head = nn.Conv2d(2 * width, len(CLASSES), 1)

    def forward(self, tiles):
        skip = self.stem(tiles)
        return self.head(torch.cat([skip, self.up(self.down(skip))], dim=1))


class FieldSegmenter(L.LightningModule):
    def __init__(self, width=8, lr=0.1, dice_weight=0.5):
        super().__init__()
        self.save_hyperparameters()
        self.net = UNet(width)
        self.val_iou = MulticlassJaccardIndex(len(CLASSES), ignore_index=CLOUD)

    def forward(self, tiles):
        return self.net(tiles)

    def loss(self, logits, masks):
        return F.cross_entropy(logits, masks, ignore_index=CLOUD) + self.hparams.dice_weight * dice_loss(logits, masks)

    def training_step(self, batch, batch_idx):
        tiles, masks = batch
        loss = self.loss(self(tiles), masks)
        self.log("train_loss", loss, on_step=False, on_epoch=True)
        return loss

    def validation_step(self, batch, batch_idx):
        tiles, masks = batch
        logits = self(tiles)
        self.val_iou.update(logits.argmax(1), masks)
        self.log("val_loss", self.loss(logits, masks))
        self.log("val_iou", self.val_iou)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=self.hparams.lr, momentum=0.9)


class Report(L.Callback):
    def on_train_epoch_end(self, trainer, pl_module):
        metrics = sorted(trainer.callback_metrics.items())
        print(f"OUT epoch {trainer.current_epoch}", *(f"{name} {value:.3f}" for name, value in metrics))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=8)
    args = parser.parse_args()

    L.seed_everything(0)
    model = torch.compile(FieldSegmenter())
    trainer = L.Trainer(
        max_epochs=args.epochs,
        accelerator="cpu",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        callbacks=[Report()],
    )
    trainer.fit(
        model,
        DataLoader(make_tiles(64, seed=1), batch_size=args.batch_size, shuffle=True),
        DataLoader(make_tiles(16, seed=2), batch_size=args.batch_size),
    )


if __name__ == "__main__":
    main()
