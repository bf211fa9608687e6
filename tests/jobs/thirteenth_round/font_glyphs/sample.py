"""Draw letters of a bitmap font from a class-conditional diffusion model, with classifier-free guidance."""

import argparse

import torch
from diffusers import DDIMScheduler, UNet2DModel

LETTERS = "abcdefgh"
UNCONDITIONAL = len(LETTERS)


class GlyphSampler:
    def __init__(self, unet, scheduler):
        self.unet = unet.eval()
        self.scheduler = scheduler
        self.denoise = torch.compile(self.denoise, backend="eager")

    def denoise(self, glyphs, timestep, letters, guidance):
        labels = torch.cat([torch.full_like(letters, UNCONDITIONAL), letters])
        inputs = self.scheduler.scale_model_input(torch.cat([glyphs] * 2), timestep)
        plain, guided = self.unet(inputs, timestep, class_labels=labels).sample.chunk(2)
        noise = plain + guidance * (guided - plain)
        return self.scheduler.step(noise, timestep, glyphs).prev_sample

    @torch.no_grad()
    def __call__(self, text, steps, guidance, seed):
        letters = torch.tensor([LETTERS.index(letter) for letter in text])
        size = self.unet.config.sample_size
        glyphs = torch.randn(len(text), 1, size, size, generator=torch.Generator().manual_seed(seed))
        self.scheduler.set_timesteps(steps)
        for timestep in self.scheduler.timesteps:
            glyphs = self.denoise(glyphs, timestep, letters, guidance)
        return (glyphs / 2 + 0.5).clamp(0, 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--guidance", type=float, default=2.0)
    args = parser.parse_args()

    torch.manual_seed(8)
    unet = UNet2DModel(
        sample_size=8,
        in_channels=1,
        out_channels=1,
        layers_per_block=1,
        block_out_channels=(8,),
        down_block_types=("DownBlock2D",),
        up_block_types=("UpBlock2D",),
        norm_num_groups=4,
        num_class_embeds=len(LETTERS) + 1,
    )
    sampler = GlyphSampler(unet, DDIMScheduler(num_train_timesteps=120, beta_schedule="squaredcos_cap_v2"))
    for seed, word in enumerate(["face", "head", "cage"]):
        glyphs = sampler(word, args.steps, args.guidance, seed)
        print(f"OUT {word} ink", *(f"{ink:.3f}" for ink in glyphs.mean((1, 2, 3)).tolist()))


if __name__ == "__main__":
    main()
