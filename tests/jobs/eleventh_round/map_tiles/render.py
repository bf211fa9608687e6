"""Redraw aerial tiles in a map style, starting from a noised copy of each tile."""

import argparse

import torch
from diffusers import EulerDiscreteScheduler, UNet2DModel

STYLES = {"street": 0, "terrain": 1, "transit": 2}
NO_STYLE = len(STYLES)
REQUESTS = [
    {"style": "street", "strength": 0.5, "guidance": 3.0},
    {"style": "terrain", "strength": 0.75, "guidance": 2.0},
    {"style": "transit", "strength": 0.5, "guidance": 4.5},
]


class TileRenderer:
    def __init__(self, steps):
        self.steps = steps
        self.unet = UNet2DModel(
            sample_size=16,
            block_out_channels=(16,),
            down_block_types=("DownBlock2D",),
            up_block_types=("UpBlock2D",),
            layers_per_block=1,
            norm_num_groups=4,
            mid_block_type=None,
            num_class_embeds=NO_STYLE + 1,
        ).eval()
        self.scheduler = EulerDiscreteScheduler(beta_schedule="scaled_linear", beta_start=0.00085, beta_end=0.012)
        self.denoise = torch.compile(self.denoise, backend="eager")

    def denoise(self, tiles, timestep, labels, guidance):
        both = self.scheduler.scale_model_input(torch.cat([tiles, tiles]), timestep)
        plain, styled = self.unet(both, timestep, class_labels=labels).sample.chunk(2)
        return self.scheduler.step(plain + guidance * (styled - plain), timestep, tiles).prev_sample

    @torch.inference_mode()
    def __call__(self, tiles, style, strength, guidance, generator):
        self.scheduler.set_timesteps(self.steps)
        timesteps = self.scheduler.timesteps[self.steps - int(self.steps * strength) :]
        noise = torch.randn(tiles.shape, generator=generator)
        tiles = self.scheduler.add_noise(tiles, noise, timesteps[:1].repeat(len(tiles)))
        labels = torch.tensor([NO_STYLE, STYLES[style]]).repeat_interleave(len(tiles))
        for timestep in timesteps:
            tiles = self.denoise(tiles, timestep, labels, guidance)
        return (tiles / 2 + 0.5).clamp(0, 1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=8)
    args = parser.parse_args()
    torch.manual_seed(13)
    renderer = TileRenderer(args.steps)
    generator = torch.Generator().manual_seed(0)
    for request in REQUESTS:
        aerial = torch.rand(2, 3, 16, 16, generator=generator) * 2 - 1
        drawn = renderer(aerial, **request, generator=generator)
        print(f"OUT {request['style']} mean {drawn.mean():.3f} contrast {drawn.std():.3f}")
