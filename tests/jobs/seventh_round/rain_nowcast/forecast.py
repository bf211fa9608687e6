"""Samples an ensemble of the next radar frames from a diffusion transformer conditioned on the last two."""

import argparse

import torch
from diffusers import DiffusionPipeline, DiTTransformer2DModel, DPMSolverMultistepScheduler
from diffusers.utils.torch_utils import randn_tensor

SIZE = 16
HISTORY = 2
SEASONS = ["winter", "spring", "summer", "autumn"]


class NowcastPipeline(DiffusionPipeline):
    def __init__(self, transformer, scheduler):
        super().__init__()
        self.register_modules(transformer=transformer, scheduler=scheduler)

    def denoise_step(self, frames, t, history, season, guidance_scale):
        sample = self.scheduler.scale_model_input(frames, t)
        conditioned = torch.cat([sample, history], dim=1)
        unconditioned = torch.cat([sample, torch.zeros_like(history)], dim=1)
        model_input = torch.cat([unconditioned, conditioned])
        output = self.transformer(model_input, timestep=t.expand(len(model_input)), class_labels=season.repeat(2))
        free, guided = output.sample.chunk(2)
        prediction = free + guidance_scale * (guided - free)
        return self.scheduler.step(prediction, t, frames).prev_sample

    @torch.no_grad()
    def __call__(self, history, season, members=4, num_inference_steps=6, guidance_scale=1.5, generator=None):
        history = history.expand(members, -1, -1, -1).contiguous()
        season = torch.full((members,), SEASONS.index(season))
        self.scheduler.set_timesteps(num_inference_steps)
        frames = randn_tensor((members, 1, SIZE, SIZE), generator=generator) * self.scheduler.init_noise_sigma
        for t in self.progress_bar(self.scheduler.timesteps):
            frames = self.denoise_step(frames, t, history, season, guidance_scale)
        return frames


def load_pipeline():
    torch.manual_seed(0)
    transformer = DiTTransformer2DModel(
        sample_size=SIZE,
        patch_size=4,
        in_channels=1 + HISTORY,
        out_channels=1,
        num_layers=1,
        num_attention_heads=2,
        attention_head_dim=8,
        num_embeds_ada_norm=len(SEASONS),
    )
    scheduler = DPMSolverMultistepScheduler(prediction_type="v_prediction")
    pipe = NowcastPipeline(transformer.eval(), scheduler)
    pipe.set_progress_bar_config(disable=True)
    return pipe


def radar_history():
    axis = torch.arange(SIZE)
    cells = [torch.exp(-((axis[:, None] - 8) ** 2 + (axis[None] - 4 - 2 * i) ** 2) / 12) for i in range(HISTORY)]
    return torch.stack(cells)[None] * 2 - 1


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--members", type=int, default=8)
    parser.add_argument("--lead-times", type=int, default=3)
    args = parser.parse_args()

    pipe = load_pipeline()
    pipe.denoise_step = torch.compile(pipe.denoise_step)

    history, generator = radar_history(), torch.Generator().manual_seed(7)
    for lead in range(1, args.lead_times + 1):
        ensemble = pipe(history, "autumn", members=args.members, generator=generator).clamp(-1, 1)
        rain = 5 * (ensemble + 1)
        print(f"OUT +{5 * lead} min: mean {rain.mean():.2f} mm/h spread {rain.std(0).mean():.2f}")
        history = torch.cat([history[:, 1:], ensemble.mean(0, keepdim=True)], dim=1)


if __name__ == "__main__":
    main()
