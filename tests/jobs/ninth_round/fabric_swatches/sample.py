"""Generate fabric swatches of given weaves with a guided diffusion transformer."""

import argparse

import torch
from diffusers import DiTTransformer2DModel, EulerDiscreteScheduler

WEAVES = ["plain", "twill", "satin", "herringbone"]
ORDERS = [("twill", 4, 3.0), ("satin", 4, 4.5), ("plain", 2, 3.0), ("herringbone", 3, 6.0)]


class SwatchSampler:
    def __init__(self, backend):
        self.model = DiTTransformer2DModel(
            num_attention_heads=2,
            attention_head_dim=8,
            in_channels=3,
            out_channels=3,
            num_layers=1,
            sample_size=16,
            patch_size=4,
            num_embeds_ada_norm=len(WEAVES),
        ).eval()
        self.scheduler = EulerDiscreteScheduler(beta_schedule="scaled_linear", beta_start=0.00085, beta_end=0.012)
        self.denoise = torch.compile(self.denoise, backend=backend)

    def denoise(self, images, timestep, labels, guidance):
        doubled = self.scheduler.scale_model_input(torch.cat([images, images]), timestep)
        noise = self.model(doubled, timestep=timestep.expand(len(doubled)), class_labels=labels).sample
        wanted, neutral = noise.chunk(2)
        guided = neutral + guidance * (wanted - neutral)
        guided = guided * wanted.std((1, 2, 3), keepdim=True) / guided.std((1, 2, 3), keepdim=True)
        return self.scheduler.step(guided, timestep, images).prev_sample

    @torch.no_grad()
    def __call__(self, weave, count, guidance, steps, generator):
        self.scheduler.set_timesteps(steps)
        labels = torch.tensor([WEAVES.index(weave)] * count + [len(WEAVES)] * count)
        images = torch.randn(count, 3, 16, 16, generator=generator) * self.scheduler.init_noise_sigma
        for timestep in self.scheduler.timesteps:
            images = self.denoise(images, timestep, labels, guidance)
        return (images / images.abs().amax((1, 2, 3), keepdim=True) + 1) / 2


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--backend", default="inductor")
    args = parser.parse_args()

    torch.manual_seed(8)
    sampler = SwatchSampler(args.backend)
    for number, (weave, count, guidance) in enumerate(ORDERS):
        swatches = sampler(weave, count, guidance, args.steps, torch.Generator().manual_seed(number))
        seam = (swatches[..., 0] - swatches[..., -1]).abs().mean()
        print(f"OUT {weave} x{count} brightness {swatches.mean():.3f} contrast {swatches.std():.3f} seam {seam:.3f}")


if __name__ == "__main__":
    main()
