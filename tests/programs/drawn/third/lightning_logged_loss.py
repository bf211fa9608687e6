"""A Lightning module that logs its loss is compiled whole."""

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader


class AutoEncoder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Linear(4, 4)

    def training_step(self, batch, batch_idx):
        loss = (self.net(batch) - batch).square().mean()
        self.log("loss", loss, on_epoch=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def program():
    torch.manual_seed(0)
    trainer = lightning.Trainer(
        max_epochs=1,
        accelerator="cpu",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    model = torch.compile(AutoEncoder(), backend="eager")
    trainer.fit(model, DataLoader(torch.randn(12, 4), batch_size=4))
    print(trainer.callback_metrics)


if __name__ == "__main__":
    program()
