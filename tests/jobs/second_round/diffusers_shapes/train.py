"""Trains a class-conditional diffusion model on small pictures of bars, then samples from it with guidance."""

import argparse
import logging

import torch
import torch.nn.functional as F
from diffusers import DDIMScheduler, UNet2DModel
from diffusers.optimization import get_cosine_schedule_with_warmup
from diffusers.training_utils import EMAModel
from torch.utils.data import DataLoader, TensorDataset

log = logging.getLogger("shapes")
SIZE, UNCONDITIONAL = 8, 2


def bars(count):
    labels = torch.arange(count) % 2
    images = -torch.ones(count, 1, SIZE, SIZE)
    images[torch.arange(count), 0, torch.randint(SIZE, (count,))] = 1
    images[labels == 1] = images[labels == 1].transpose(2, 3)
    labels[::5] = UNCONDITIONAL
    return TensorDataset(images, labels)


def denoise_step(unet, scheduler, images, timestep, labels, guidance):
    both = torch.cat([torch.full_like(labels, UNCONDITIONAL), labels])
    free, guided = unet(torch.cat([images, images]), timestep, class_labels=both).sample.chunk(2)
    return scheduler.step(free + guidance * (guided - free), timestep, images).prev_sample


@torch.no_grad()
def sample(step, unet, scheduler, labels, args):
    images = torch.randn(len(labels), 1, SIZE, SIZE, generator=torch.Generator().manual_seed(1))
    scheduler.set_timesteps(args.sampling_steps)
    for timestep in scheduler.timesteps:
        images = step(unet, scheduler, images, timestep, labels, args.guidance)
    return images


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--sampling-steps", type=int, default=5)
    parser.add_argument("--guidance", type=float, default=2.0)
    parser.add_argument("--backend", default="eager")
    parser.add_argument("--out", default="ddim-bars")
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO)
    torch.manual_seed(2)

    unet = UNet2DModel(
        sample_size=SIZE,
        in_channels=1,
        out_channels=1,
        block_out_channels=(8,),
        down_block_types=("DownBlock2D",),
        up_block_types=("UpBlock2D",),
        layers_per_block=1,
        norm_num_groups=2,
        add_attention=False,
        num_class_embeds=3,
    )
    scheduler = DDIMScheduler(num_train_timesteps=100, beta_schedule="squaredcos_cap_v2")
    loader = DataLoader(bars(40), batch_size=16)
    optimizer = torch.optim.AdamW(unet.parameters(), lr=5e-3)
    schedule = get_cosine_schedule_with_warmup(optimizer, 1, args.epochs * len(loader))
    ema = EMAModel(unet.parameters(), decay=0.9)

    for epoch in range(args.epochs):
        total = 0.0
        for images, labels in loader:
            noise, timesteps = torch.randn_like(images), torch.randint(100, (len(images),))
            guess = unet(scheduler.add_noise(images, noise, timesteps), timesteps, class_labels=labels).sample
            loss = F.mse_loss(guess, noise)
            loss.backward()
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
            ema.step(unet.parameters())
            total += loss.item()
        print(f"OUT epoch {epoch} loss {total / len(loader):.3f}")

    ema.copy_to(unet.parameters())
    unet.eval().save_pretrained(args.out)
    log.info("saved to %s", args.out)
    step = torch.compile(denoise_step, backend=args.backend)
    for label in range(2):
        images = sample(step, unet, scheduler, torch.full((4,), label), args)
        print(f"OUT class {label} mean {images.mean():.3f} std {images.std():.3f}")


if __name__ == "__main__":
    main()
