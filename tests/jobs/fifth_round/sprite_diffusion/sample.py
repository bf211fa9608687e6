"""Samples game sprites of given classes from a diffusers DiT, with classifier-free guidance and DPM-Solver++."""

import argparse

import torch
from diffusers import DiTTransformer2DModel, DPMSolverMultistepScheduler

KINDS = ["tree", "rock", "chest", "slime"]
SIZE = 8


class SpriteSampler:
    def __init__(self):
        self.transformer = DiTTransformer2DModel(
            num_attention_heads=2,
            attention_head_dim=8,
            in_channels=3,
            num_layers=1,
            sample_size=SIZE,
            num_embeds_ada_norm=len(KINDS),
        ).eval()
        self.scheduler = DPMSolverMultistepScheduler(beta_schedule="squaredcos_cap_v2", prediction_type="v_prediction")
        self.denoise = torch.compile(self.denoise)

    def denoise(self, sprites, timestep, labels, guidance):
        doubled = self.scheduler.scale_model_input(torch.cat([sprites, sprites]), timestep)
        labels = torch.cat([labels, torch.full_like(labels, len(KINDS))])
        predicted = self.transformer(doubled, timestep=timestep.expand(len(doubled)), class_labels=labels).sample
        conditional, unconditional = predicted.chunk(2)
        guided = unconditional + guidance * (conditional - unconditional)
        return self.scheduler.step(guided, timestep, sprites).prev_sample

    @torch.no_grad()
    def __call__(self, kinds, steps, guidance, seed):
        labels = torch.tensor([KINDS.index(kind) for kind in kinds])
        sprites = torch.randn(len(kinds), 3, SIZE, SIZE, generator=torch.Generator().manual_seed(seed))
        self.scheduler.set_timesteps(steps)
        for timestep in self.scheduler.timesteps:
            sprites = self.denoise(sprites, timestep, labels, guidance)
        return (sprites / 2 + 0.5).clamp(0, 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=["tree", "slime"])
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--guidance", type=float, nargs="+", default=[1.5, 3.0, 5.0])
    args = parser.parse_args()

    torch.manual_seed(0)
    sampler = SpriteSampler()
    for guidance in args.guidance:
        sprites = sampler(args.kinds, args.steps, guidance, seed=7)
        for kind, sprite in zip(args.kinds, sprites, strict=True):
            print(f"OUT guidance {guidance} {kind} brightness {sprite.mean():.3f} contrast {sprite.std():.3f}")


if __name__ == "__main__":
    main()
