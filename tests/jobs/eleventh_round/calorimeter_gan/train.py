"""Train an energy-conditioned GAN as a fast stand-in for shower simulation."""

import argparse

import lightning as L
import torch
import torch.nn.functional as F
from showers import LAYERS, RINGS, Showers
from torch import nn


class Generator(nn.Module):
    def __init__(self, latent, threshold=1e-3):
        super().__init__()
        self.latent, self.threshold = latent, threshold
        self.net = nn.Sequential(nn.Linear(latent + 1, 64), nn.LeakyReLU(0.2), nn.Linear(64, LAYERS * RINGS))

    def forward(self, energy):
        noise = torch.randn(len(energy), self.latent).type_as(energy)
        cells = F.softplus(self.net(torch.cat([noise, energy], 1))) * energy / (LAYERS * RINGS)
        # The readout drops cells under its noise threshold.
        return cells.masked_fill(cells < self.threshold, 0).view(-1, LAYERS, RINGS)


class Critic(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(LAYERS * RINGS + LAYERS + 1, 64), nn.LeakyReLU(0.2), nn.Linear(64, 1))
        self.noise = 0.02

    def forward(self, cells, energy):
        if self.training and self.noise > 0:
            cells = cells + torch.normal(0.0, self.noise, size=cells.shape)
        return self.net(torch.cat([cells.flatten(1), cells.sum(2), energy], 1))


class ShowerGAN(L.LightningModule):
    def __init__(self, latent=8, lr=2e-3):
        super().__init__()
        self.save_hyperparameters()
        self.automatic_optimization = False
        self.generator, self.critic = Generator(latent), Critic()

    def configure_model(self):
        self.generator = torch.compile(self.generator, backend="aot_eager")
        self.critic = torch.compile(self.critic, backend="aot_eager")

    def on_train_batch_start(self, batch, batch_idx):
        # Instance noise fades out over the run. There are two optimizer steps per batch.
        progress = self.global_step / (2 * self.trainer.estimated_stepping_batches)
        self.critic.noise = 0.02 * max(0.0, 1 - 1.25 * progress)

    def training_step(self, batch, batch_idx):
        real, energy = batch
        generator_opt, critic_opt = self.optimizers()

        self.toggle_optimizer(generator_opt)
        fake = self.generator(energy)
        generator_loss = F.softplus(-self.critic(fake, energy)).mean() + F.l1_loss(fake.sum((1, 2)), energy[:, 0])
        generator_opt.zero_grad()
        self.manual_backward(generator_loss)
        generator_opt.step()
        self.untoggle_optimizer(generator_opt)

        self.toggle_optimizer(critic_opt)
        critic_loss = (
            F.softplus(-self.critic(real, energy)).mean() + F.softplus(self.critic(fake.detach(), energy)).mean()
        )
        critic_opt.zero_grad()
        self.manual_backward(critic_loss)
        critic_opt.step()
        self.untoggle_optimizer(critic_opt)
        self.log_dict({"generator": generator_loss, "critic": critic_loss}, on_step=False, on_epoch=True)

    def validation_step(self, batch, batch_idx):
        real, energy = batch
        fake = self.generator(energy)
        self.log("profile_error", F.l1_loss(fake.sum(2).mean(0), real.sum(2).mean(0)))
        self.log("response", (fake.sum((1, 2)) / energy[:, 0]).mean())

    def on_train_epoch_end(self):
        metrics = " ".join(f"{name} {value:.3f}" for name, value in sorted(self.trainer.callback_metrics.items()))
        print(f"OUT epoch {self.current_epoch} {metrics}")

    def configure_optimizers(self):
        return [
            torch.optim.Adam(net.parameters(), self.hparams.lr, (0.5, 0.999)) for net in (self.generator, self.critic)
        ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    args = parser.parse_args()
    L.seed_everything(3)
    trainer = L.Trainer(
        max_epochs=args.epochs,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(ShowerGAN(), datamodule=Showers())
