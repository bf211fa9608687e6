import lightning as L
import torch
from torch import nn
from torchmetrics import MeanAbsoluteError


class DecayCell(nn.Module):
    """A GRU cell whose state fades with the time since each channel was last read."""

    def __init__(self, channels, hidden):
        super().__init__()
        self.decay = nn.Linear(channels, hidden)
        self.estimate = nn.Linear(hidden, channels)
        self.cell = nn.GRUCell(2 * channels, hidden)

    def forward(self, reading, seen, age, state):
        state = state * torch.exp(-torch.relu(self.decay(age)))
        estimate = self.estimate(state)
        filled = torch.where(seen, reading, estimate)
        return estimate, self.cell(torch.cat([filled, seen.float()], dim=-1), state)


class GapFiller(L.LightningModule):
    def __init__(self, channels=4, hidden=16, hide=0.2, lr=1e-2):
        super().__init__()
        self.save_hyperparameters()
        self.cell = DecayCell(channels, hidden)
        self.val_mae = MeanAbsoluteError()

    def forward(self, readings, seen):
        readings = readings.nan_to_num()
        state = readings.new_zeros(len(readings), self.hparams.hidden)
        age = torch.zeros_like(readings[:, 0])
        estimates = []
        for hour in range(readings.size(1)):
            estimate, state = self.cell(readings[:, hour], seen[:, hour], age, state)
            age = torch.where(seen[:, hour], 1.0, age + 1)
            estimates.append(estimate)
        return torch.stack(estimates, dim=1)

    def training_step(self, batch, batch_idx):
        readings, draw = batch
        seen = ~readings.isnan()
        estimate = self(readings, seen & (draw > self.hparams.hide))
        error = nn.functional.smooth_l1_loss(estimate[seen], readings[seen])
        roughness = estimate.diff(dim=1).square().mean()
        loss = error + 0.1 * min(1.0, (self.current_epoch + 1) / 3) * roughness
        self.log("train_loss", loss, on_step=False, on_epoch=True, batch_size=len(readings))
        return loss

    def validation_step(self, batch, batch_idx):
        readings, draw = batch
        seen = ~readings.isnan()
        held_out = seen & (draw <= self.hparams.hide)
        estimate = self(readings, seen & ~held_out)
        if held_out.any():
            self.val_mae.update(estimate[held_out], readings[held_out])
        self.log("val_mae", self.val_mae, on_epoch=True)

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), lr=self.hparams.lr)
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, gamma=0.8)]
