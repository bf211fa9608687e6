"""Trains a diffusion transformer on slices of sandstone and samples slices of a chosen porosity class."""

import argparse

import torch
import torch.nn.functional as F
from diffusers import DDPMScheduler, DiTTransformer2DModel, DPMSolverMultistepScheduler
from diffusers.training_utils import EMAModel, compute_snr
from torch.utils.data import DataLoader, TensorDataset

SIDE, CLASSES = 8, 3


def slices(count):
    classes = torch.randint(CLASSES, (count,))
    field = F.avg_pool2d(torch.randn(count, 1, SIDE + 2, SIDE + 2), 3, stride=1)
    pores = field < 0.12 * (classes.view(-1, 1, 1, 1) - 2)
    return TensorDataset(1 - 2 * pores.float(), classes)


def denoising_loss(model, scheduler, clean, classes, noise, timesteps, snr_gamma):
    prediction = model(scheduler.add_noise(clean, noise, timesteps), timestep=timesteps, class_labels=classes).sample
    errors = F.mse_loss(prediction, scheduler.get_velocity(clean, noise, timesteps), reduction="none").mean((1, 2, 3))
    snr = compute_snr(scheduler, timesteps)
    return (errors * snr.clamp(max=snr_gamma) / (snr + 1)).mean()


def guided_step(model, solver, sample, timestep, classes, guidance):
    labels = torch.cat([classes, torch.full_like(classes, CLASSES)])
    doubled = solver.scale_model_input(torch.cat([sample, sample]), timestep)
    with_class, without = model(doubled, timestep=timestep.expand(len(labels)), class_labels=labels).sample.chunk(2)
    return solver.step(without + guidance * (with_class - without), timestep, sample).prev_sample


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--sampling-steps", type=int, default=6)
    parser.add_argument("--guidance", type=float, default=2.0)
    parser.add_argument("--snr-gamma", type=float, default=5.0)
    args = parser.parse_args()

    torch.manual_seed(4)
    model = DiTTransformer2DModel(
        sample_size=SIDE,
        patch_size=2,
        in_channels=1,
        num_layers=1,
        num_attention_heads=2,
        attention_head_dim=8,
        num_embeds_ada_norm=CLASSES,
    )
    scheduler = DDPMScheduler(num_train_timesteps=200, prediction_type="v_prediction")
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    average = EMAModel(model.parameters(), decay=0.9)
    loader = DataLoader(slices(96), batch_size=16, shuffle=True, drop_last=True)
    loss_of = torch.compile(denoising_loss, backend="eager")
    step = torch.compile(guided_step, backend="eager")

    for epoch in range(args.epochs):
        total = 0.0
        for clean, classes in loader:
            timesteps = torch.randint(scheduler.config.num_train_timesteps, (len(clean),))
            loss = loss_of(model, scheduler, clean, classes, torch.randn_like(clean), timesteps, args.snr_gamma)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            average.step(model.parameters())
            total += loss.item()
        print(f"OUT epoch {epoch} loss {total / len(loader):.3f}")

    average.copy_to(model.parameters())
    model.eval()
    solver = DPMSolverMultistepScheduler.from_config(scheduler.config)
    for wanted in range(CLASSES):
        solver.set_timesteps(args.sampling_steps)
        sample, classes = torch.randn(4, 1, SIDE, SIDE), torch.full((4,), wanted)
        with torch.no_grad():
            for timestep in solver.timesteps:
                sample = step(model, solver, sample, timestep, classes, args.guidance)
        print(f"OUT class {wanted} porosity {(sample < 0).float().mean():.2f} spread {sample.std():.3f}")


if __name__ == "__main__":
    main()
